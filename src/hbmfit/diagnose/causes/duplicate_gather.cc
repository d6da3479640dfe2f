#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when the embedding or the output layer is gathered twice in one list.
std::optional<Finding> duplicate_gather_rule(const Case& c) {
  for (const Buffer* buffer : listed_in(c.profile, Role::gathered_weights)) {
    // Layers have many weights of one shape, but a model has one output layer.
    if (buffer->count < 2 || buffer->shards == 0 || std::ranges::count(buffer->axes, "vocab") == 0)
      continue;
    const Bytes spare = buffer->bytes * (buffer->count - 1);
    const auto confidence = weigh(c, spare, spare);
    if (!confidence) continue;
    return Finding{*confidence,
                   spare,
                   fmt::format("The same weight is gathered {} at once, which wastes {}.",
                               buffer->count == 2 ? "twice" : count_of(buffer->count, "time"),
                               to_string(spare)),
                   {arithmetic_of(*buffer)},
                   {offer(Action::keep_sharded)}};
  }
  return std::nullopt;
}

}  // namespace

Cause duplicate_gather() {
  return {
      .id = "duplicate-gather",
      .title = "one weight gathered twice at once",
      .meaning =
          "When memory is short, XLA recomputes values to save it. It may clone a weight's "
          "all-gather for two uses and then keep both copies alive together, which costs more than "
          "it saves.",
      .help =
          "It goes away with the pressure that caused it, or when the weight need not be gathered.",
      .rule = duplicate_gather_rule};
}

}  // namespace hbmfit::causes
