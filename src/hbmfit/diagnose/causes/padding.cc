#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"
#include "hbmfit/tensor/tiling.h"

namespace hbmfit::causes {
namespace {

// Named when padding is at least 5% of the need. It leads only from a third.
std::optional<Finding> padding_rule(const Case& c) {
  const Buffer* worst = nullptr;
  Bytes listed;
  for (const Buffer& buffer : c.profile.buffers) {
    listed += buffer.padding * buffer.count;
    if (buffer.shape && buffer.padding * buffer.count >
                            (worst != nullptr ? worst->padding * worst->count : Bytes{}))
      worst = &buffer;
  }
  const Bytes padding =
      std::max(listed, c.profile.program ? c.profile.program->padding.value_or(Bytes{}) : Bytes{});
  const double share = ratio(padding, total_of(c.profile));
  const bool closes_gap = c.profile.gap && padding >= *c.profile.gap;
  if (!is_about_device_memory(c) || share < 0.05) return std::nullopt;

  Finding finding{share >= 0.33                ? Confidence::high
                  : closes_gap || share >= 0.2 ? Confidence::medium
                                               : Confidence::low,
                  padding,
                  fmt::format("Padding to the TPU's tiles wastes {}.", size_and_share(c, padding))};
  std::string advice =
      "Make the last dimension a multiple of 128, and the one before it a multiple of 8.";
  if (worst != nullptr) {
    finding.evidence.push_back(arithmetic_of(*worst));
    if (const auto dimension = most_padded_dimension(*worst->shape)) {
      finding.evidence.push_back(fmt::format("Its dimension {} is padded from {} to {}.",
                                             dimension->index, dimension->size, dimension->padded));
    }
    const auto fixes = padding_fixes(
        *worst->shape, c.hardware.device != nullptr ? c.hardware.device->tile_rule : TileRule());
    if (!fixes.empty() && fixes.front().bytes < worst->bytes)
      advice = fmt::format("For {}, {}: it then takes {}.", to_string(*worst->shape),
                           describe(fixes.front()), to_string(fixes.front().bytes));
  }
  finding.offers = {offer(Action::avoid_padding, advice)};
  append(finding.offers, fewer_tokens(c));
  return finding;
}

}  // namespace

Cause padding() {
  return {.id = "padding",
          .title = "tile padding",
          .meaning =
              "A TPU stores arrays in tiles, usually of 8 by 128 elements over the two most minor "
              "dimensions. A last dimension of 3 therefore takes the room of 128. Most arrays lose "
              "almost nothing, so a few padded entries in a report are rarely the cause.",
          .help =
              "Put a long axis last, merge short axes, or choose sizes that are multiples of 128. "
              "`hbmfit shape` shows what a shape costs.",
          .rule = padding_rule};
}

}  // namespace hbmfit::causes
