#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"
#include "hbmfit/diagnose/situation.h"

namespace hbmfit::causes {
namespace {

// Named when TensorFlow opened the GPU beside JAX or PyTorch, or this process holds half of the GPU
// outside PyTorch's allocator.
std::optional<Finding> second_framework_rule(const Case& c) {
  if (auto finding = finding_from_situation(c, "second-framework")) return finding;
  // PyTorch states all that its process holds, and how much of that is its own.
  const auto held = stated(c.failure, Quantity::own_process);
  const auto used = stated(c.failure, Quantity::used);
  const auto free = stated(c.failure, Quantity::free);
  if (!is_refusal(c) || c.profile.serving || !held || !used || !free || !c.profile.capacity)
    return std::nullopt;
  const Bytes outside = *held - *used - stated_or_zero(c.failure, Quantity::cached);
  // JAX takes three quarters, and TensorFlow more. A context and its libraries take far less.
  if (outside < gib(2) || ratio(outside, *c.profile.capacity) < 0.5) return std::nullopt;
  return Finding{Confidence::medium,
                 outside,
                 fmt::format("This process holds {} outside PyTorch's allocator, as it would if "
                             "JAX or TensorFlow had taken a pool in it.",
                             to_string(outside)),
                 {},
                 {offer(Action::hide_device)}};
}

}  // namespace

Cause second_framework() {
  return {
      .id = "second-framework",
      .title = "a second framework in the process",
      .meaning =
          "TensorFlow takes nearly all of a GPU when it first uses it, even only to load data, "
          "and JAX takes three quarters. Another framework in the same process has the rest.",
      .help = "Hide the GPU from the framework that does not need it, or stop it preallocating.",
      .rule = second_framework_rule};
}

}  // namespace hbmfit::causes
