#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when constants are a fifth of the program or more.
std::optional<Finding> captured_constants_rule(const Case& c) {
  if (!is_about_device_memory(c) && c.failure.kind != FailureKind::host) return std::nullopt;
  const Clue* const warning = find_clue(c.evidence, Clue::Kind::captured_constants);
  const auto constants =
      warning != nullptr ? warning->size : stated(c.failure, Quantity::constants);
  const double share = ratio(constants.value_or(Bytes{}), std::max(total_of(c.profile), gib(1)));
  if (!constants || share < 0.2) return std::nullopt;
  return Finding{share >= 0.5 ? Confidence::high : Confidence::medium,
                 constants,
                 fmt::format("{} of arrays are compiled into the program as constants.",
                             to_string(*constants)),
                 {},
                 {offer(Action::pass_as_arguments)}};
}

}  // namespace

Cause captured_constants() {
  return {.id = "captured-constants",
          .title = "weights baked into the program",
          .meaning =
              "An array that a jitted function closes over becomes a constant of the compiled "
              "program. The device then holds it twice, once for each program that captures it, "
              "and compiling is slow.",
          .help = "Pass such arrays as arguments.",
          .rule = captured_constants_rule};
}

}  // namespace hbmfit::causes
