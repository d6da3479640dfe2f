#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

std::optional<std::int64_t> length_of(const Buffer& buffer, std::string_view axis) {
  const auto found = std::ranges::find(buffer.axes, axis);
  if (found == buffer.axes.end()) return std::nullopt;
  return buffer.shape->dims[found - buffer.axes.begin()];
}

// The scores, and their softmax, are live together.
std::string sharding_limit(const Buffer& scores, std::int64_t heads, Bytes capacity) {
  const auto ways = static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(ceil_divide(scores.bytes.count, capacity.count))));
  if (ways > heads)
    return fmt::format("Even with one head on each of {} devices, each would hold {}.", heads,
                       to_string(scores.bytes / heads));
  return fmt::format(
      "With batch and heads split {} ways, each device would still hold {}, and as much again for "
      "the softmax; at the most, {} ways, {}.",
      ways, to_string(scores.bytes / ways), heads, to_string(scores.bytes / heads));
}

// Named when a buffer holds queries by keys, or PyTorch made a large request on a line that
// computes scores.
std::optional<Finding> attention_scores_rule(const Case& c) {
  auto finding = finding_for_role(c, Role::attention_scores);
  if (!finding) return std::nullopt;
  const std::vector<const Buffer*> listed = listed_in(c.profile, Role::attention_scores);
  finding->offers = {offer(Action::flash_attention)};
  if (listed.empty()) {
    finding->summary = fmt::format(
        "The request of {} was made inside attention, so it is probably the scores, which grow "
        "with the square of the sequence.",
        to_string(*finding->bytes));
  } else {
    const auto named = std::ranges::find_if(listed, [](const Buffer* buffer) {
      return length_of(*buffer, "query") && length_of(*buffer, "key");
    });
    const Buffer& largest = named != listed.end() ? **named : *listed.front();
    // Where the axes have no names, a compiler may have moved the heads to the end.
    std::vector<std::int64_t> dims = largest.shape->dims;
    dims.insert(dims.begin(), {1, 1});
    std::ranges::sort(dims);
    const std::int64_t length = length_of(largest, "key").value_or(dims.back());
    const std::int64_t queries = length_of(largest, "query").value_or(dims.end()[-2]);
    const std::int64_t passes =
        length_of(largest, "layers").value_or(length_of(largest, "passes").value_or(1));
    finding->summary = fmt::format(
        "Attention scores for {} positions take {}, and grow with the square of that length. "
        "Sharding the weights cannot shrink them.",
        length, amount_of(c, Role::attention_scores, *finding->bytes));
    const std::int64_t heads =
        element_count(*largest.shape) / std::max<std::int64_t>(length * queries * passes, 1);
    finding->offers.push_back({{Action::shard_scores}, heads});
    if (c.profile.capacity && largest.bytes > *c.profile.capacity && heads > 1) {
      finding->evidence.push_back(sharding_limit(largest, heads, *c.profile.capacity));
    }
  }
  append(finding->offers, fewer_tokens(c));
  if (c.profile.batch != 1) finding->offers.push_back(offer(Action::shorter_sequence));
  return finding;
}

}  // namespace

Cause attention_scores() {
  return {.id = "attention-scores",
          .title = "attention scores",
          .meaning =
              "Plain attention makes one score for every query and key, in each head of each "
              "example. The array grows with the square of the sequence, and it is no weight, so "
              "sharding the weights leaves it whole.",
          .help =
              "Flash or blockwise attention never holds the whole array. Sharding the batch and "
              "the heads divides it, but only by the number of devices.",
          .rule = attention_scores_rule};
}

}  // namespace hbmfit::causes
