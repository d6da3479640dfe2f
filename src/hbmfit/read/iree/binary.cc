#include "hbmfit/read/iree/binary.h"

#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/bytes.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/limits.h"

namespace hbmfit::iree {
namespace {

constexpr std::int64_t chunk_bytes = 64 << 10;

}  // namespace

void Header::fail(std::int64_t offset, std::string_view expected) {
  throw Error(fmt::format("at byte {}: expected {}", offset, expected));
}

std::string_view Header::bytes(std::int64_t offset, std::int64_t count) {
  if (offset < start_ || count < 0 || count > limits::program_bytes ||
      offset - start_ > limits::program_bytes - count) {
    fail(offset,
         fmt::format("a header within the limit of {}", to_string(Bytes{limits::program_bytes})));
  }
  while (start_ + std::ssize(held_) < offset + count) {
    const std::size_t held = held_.size();
    held_.resize(held + chunk_bytes);
    held_.resize(held + stream_.read(std::span(held_).subspan(held)));
    if (held_.size() == held) fail(offset, "more; the file is cut short or damaged");
  }
  return std::string_view(held_).substr(offset - start_, count);
}

std::int64_t Header::number(std::int64_t offset, int width) {
  const std::string_view digits = bytes(offset, width);
  std::uint64_t value = 0;
  for (int i = 0; i < width; ++i)
    value |= std::uint64_t{static_cast<unsigned char>(digits[i])} << (8 * i);
  if (value >= std::uint64_t{1} << 62U) fail(offset, "a smaller number");
  return static_cast<std::int64_t>(value);
}

void Header::forget(std::int64_t offset) {
  while (start_ < offset) {
    const std::int64_t count =
        std::min(offset - start_, std::max<std::int64_t>(chunk_bytes, std::ssize(held_)));
    bytes(start_, count);
    held_.erase(0, count);
    start_ += count;
  }
}

}  // namespace hbmfit::iree
