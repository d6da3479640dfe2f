#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when the results are about as large as the arguments, and share little with them.
std::optional<Finding> missing_donation_rule(const Case& c) {
  const Bytes twice = undonated_state(c);
  const auto confidence = weigh(c, twice, twice);
  // Small results of the arguments' size may as well be gradients, which have nothing to replace.
  if (confidence <= Confidence::low) return std::nullopt;
  const ProgramTotals& program = *c.profile.program;
  Finding finding{
      c.profile.gap && twice >= *c.profile.gap ? Confidence::high
      : c.profile.is_whole                     ? *confidence
                                               : std::min(*confidence, Confidence::medium),
      twice,
      fmt::format("{} is held twice, as an argument and as a result.", to_string(twice)),
      {fmt::format(
          "The results ({}) are about as large as the arguments ({}), and share {} with them.",
          to_string(*program.outputs), to_string(*program.arguments), to_string(*program.aliased))},
      {offer(Action::donate)}};
  if (const Clue* const clue = find_clue(c.evidence, Clue::Kind::donation_warning)) {
    finding.evidence.push_back(
        fmt::format("Line {} warns of donations that no result could use: their shapes, types or "
                    "shardings differ.",
                    clue->line));
  }
  return finding;
}

}  // namespace

Cause missing_donation() {
  return {
      .id = "missing-donation",
      .title = "state that is held twice",
      .meaning =
          "A step takes the state and returns a new one. Unless the old one is donated, both exist "
          "at once. A donation is also ignored when no result has the argument's shape, type and "
          "sharding.",
      .help = "Donate the weights and the optimizer state, and do not use the old ones afterwards.",
      .rule = missing_donation_rule};
}

}  // namespace hbmfit::causes
