#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "hbmfit/base/input.h"

namespace hbmfit::mlir {

// The text of an MLIR file without the contents of its large constants, which may be nearly all
// of it. They are dropped as they stream by, and `elided` stands in their place.
class Source {
 public:
  static constexpr std::string_view elided = "__elided__";

  // Throws Error.
  explicit Source(Stream& stream);

  std::string_view text() const { return text_; }

  // Throws Error with the line and column that `where`, a part of text(), has in the file.
  [[noreturn]] void fail(std::string_view where, std::string_view problem) const;

 private:
  // What was dropped before `offset`.
  struct Cut {
    std::size_t offset = 0;
    std::int64_t lines = 0;
    std::int64_t columns = 0;  // on its last line
  };

  bool read_more(Stream& stream);
  void keep(std::size_t count);
  void drop_until(char closer, Stream& stream);

  std::string text_;
  std::vector<Cut> cuts_;
  std::string buffer_;
  std::string_view unread_;  // in the buffer
};

}  // namespace hbmfit::mlir
