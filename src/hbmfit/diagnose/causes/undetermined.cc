#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when no other cause reaches medium confidence.
std::optional<Finding> undetermined_rule(const Case& c) {
  if (c.failure.kind == FailureKind::none) return std::nullopt;
  if (c.profile.program)
    return Finding{Confidence::low, std::nullopt,
                   "The log gives the program's size, but no part of it stands out."};
  const auto request = request_of(c);
  return Finding{
      Confidence::low, std::nullopt,
      request
          ? fmt::format(
                "The log gives one request, of {}, but not what it was for or what else was there.",
                to_string(*request))
          : "The log says that memory ran out, but not how much was asked for, or for what."};
}

}  // namespace

Cause undetermined() {
  return {.id = "undetermined",
          .title = "not to be told from this log",
          .meaning =
              "The log states that a request failed, but not how much there was, what else was "
              "there, or what the array is. The report then lists the candidates, and says how to "
              "get what is missing.",
          .help = "Run again as the report says, and pass the whole log.",
          .rule = undetermined_rule};
}

}  // namespace hbmfit::causes
