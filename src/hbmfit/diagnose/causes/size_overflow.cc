#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when a request is just under 2^32 bytes in IREE, or past 2^56.
std::optional<Finding> size_overflow_rule(const Case& c) {
  if (!c.failure.size_overflowed) return std::nullopt;
  const auto request = stated(c.failure, Quantity::requested);
  const bool is_32_bit = request && *request < gib(4);
  return Finding{
      is_32_bit ? Confidence::medium : Confidence::high,
      std::nullopt,
      is_32_bit ? fmt::format(
                      "The request of {} bytes is {} in 32 bits, so it looks like a negative size.",
                      request->count, (*request - gib(4)).count)
                : "The request is too large to be a real size: it is a negative number read as "
                  "unsigned, or an overflow.",
      {},
      {offer(Action::check_sizes)}};
}

}  // namespace

Cause size_overflow() {
  return {.id = "size-overflow",
          .title = "a size that wrapped around",
          .meaning =
              "A request just under 2^32 or 2^64 bytes, or of exabytes, is a negative number read "
              "as unsigned, or a product that overflowed. No memory is short: a size was computed "
              "wrongly.",
          .help =
              "Look for a negative or unset dimension. If the inputs are right, it is a bug in the "
              "compiler or the library.",
          .rule = size_overflow_rule};
}

}  // namespace hbmfit::causes
