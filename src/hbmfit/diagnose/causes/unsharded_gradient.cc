#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when a whole weight's gradient is all-reduced, or held on a mesh.
std::optional<Finding> unsharded_gradient_rule(const Case& c) {
  Bytes bytes;
  std::vector<const Buffer*> whole = listed_in(c.profile, Role::gradients);
  std::erase_if(whole, [](const Buffer* buffer) { return !is_unsharded_gradient(*buffer); });
  for (const Buffer* buffer : whole) bytes += total_of(*buffer);
  const auto confidence = weigh(c, bytes, bytes);
  if (!confidence) return std::nullopt;
  Finding finding{
      *confidence,
      bytes,
      fmt::format("Each device holds {} whole, {}.",
                  whole.front()->reduced_whole ? "an all-reduced gradient" : "a weight's gradient",
                  to_string(bytes)),
      {arithmetic_of(*whole.front())},
      {offer(Action::scatter_gradient)}};
  return finding;
}

}  // namespace

Cause unsharded_gradient() {
  return {.id = "unsharded-gradient",
          .title = "a gradient at full size",
          .meaning =
              "A sharded weight's gradient should be reduce-scattered, so that each device keeps "
              "only its part. If it is all-reduced instead, every device holds the whole of it.",
          .help = "Give the gradient its weight's sharding.",
          .rule = unsharded_gradient_rule};
}

}  // namespace hbmfit::causes
