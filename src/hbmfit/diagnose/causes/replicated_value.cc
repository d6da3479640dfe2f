#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when a tenth of an estimate is one value that several devices hold alike, and that a
// constraint could split.
std::optional<Finding> replicated_value_rule(const Case& c) {
  const Buffer* largest = nullptr;
  Bytes bytes;
  for (const Buffer& buffer : c.profile.buffers) {
    // What has a weight's shape is split with the weights.
    const bool is_activation = buffer.role == Role::activations || buffer.role == Role::logits ||
                               buffer.role == Role::attention_scores;
    if (buffer.copies == 1 || !is_activation) continue;
    bytes += total_of(buffer);
    if (largest == nullptr || total_of(buffer) > total_of(*largest)) largest = &buffer;
  }
  if (largest == nullptr || ratio(total_of(*largest), total_of(c.profile)) < 0.1)
    return std::nullopt;
  const auto confidence = weigh(c, bytes, bytes);
  if (!confidence) return std::nullopt;
  return Finding{*confidence,
                 bytes,
                 fmt::format("Although the program is sharded, {} devices hold the same copy of "
                             "values that take {}. A constraint would split the largest: {}{}.",
                             largest->copies, size_and_share(c, bytes), largest->finer_spec,
                             largest->source.empty() ? "" : ", at " + largest->source),
                 {arithmetic_of(*largest)},
                 {{{Action::shard_array}, largest->copies}}};
}

}  // namespace

Cause replicated_value() {
  return {.id = "replicated-value",
          .title = "a large value that is not sharded",
          .meaning =
              "Shardings spread from the arguments and from constraints. A value that they do not "
              "reach, or that a constraint makes whole, is computed in full on every device, "
              "however the inputs are split.",
          .help =
              "Put a sharding constraint on the value, or loosen the one that makes it whole. "
              "`hbmfit plan` finds the constraints that make a program fit.",
          .rule = replicated_value_rule};
}

}  // namespace hbmfit::causes
