#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "hbmfit/base/input.h"

namespace hbmfit::iree {

// The start of a binary file, read only as far as it is asked for. Numbers have their least
// significant byte first. All of these throw Error, with the offset, if the file is too short.
class Header {
 public:
  explicit Header(Stream& stream) : stream_(stream) {}

  // It lasts until the next call.
  std::string_view bytes(std::int64_t offset, std::int64_t count);

  // Of 1 to 8 bytes. One past 2^62 is refused, so that two may be added.
  std::int64_t number(std::int64_t offset, int width);

  // Passes over all that precedes `offset`, which can then no longer be read.
  void forget(std::int64_t offset);

  [[noreturn]] static void fail(std::int64_t offset, std::string_view expected);

 private:
  Stream& stream_;
  std::string held_;
  std::int64_t start_ = 0;  // of what is held
};

}  // namespace hbmfit::iree
