#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Whether most of the weights are stored in a narrower type, as quantised ones are.
bool is_widened(const Buffer& cast, const Profile& profile) {
  Bytes narrower;
  for (const Buffer* weight : listed_in(profile, Role::weights)) {
    if (weight->shape && weight->shape->type.bits < cast.shape->type.bits)
      narrower += total_of(*weight);
  }
  return narrower > bytes_in(profile, Role::weights) / 2;
}

// Named when an argument is converted to another type.
std::optional<Finding> upfront_cast_rule(const Case& c) {
  auto finding = finding_for_role(c, Role::casts);
  const std::vector<const Buffer*> listed = listed_in(c.profile, Role::casts);
  if (!finding || listed.empty()) return std::nullopt;
  const Buffer& largest = *listed.front();
  const auto layers = std::ranges::find(largest.axes, "layers");
  const bool is_stacked = layers != largest.axes.end() && largest.stacked;
  finding->summary =
      fmt::format("{} cast to {}{}, a second copy of {}.",
                  is_stacked ? fmt::format("All {} layers' weights are",
                                           largest.shape->dims[layers - largest.axes.begin()])
                             : "Weights are",
                  largest.shape->type.name, is_stacked ? " before the loop" : " inside the program",
                  amount_of(c, Role::casts, *finding->bytes));
  if (is_stacked) finding->offers.push_back(offer(Action::cast_in_loop));
  // Storing them wide would take more than it saves.
  if (!c.profile.training && is_widened(largest, c.profile)) {
    finding->evidence.emplace_back(
        "They are stored in a narrower type. A kernel that multiplies in that type, or widens them "
        "block by block, needs no copy.");
    return finding;
  }
  // In training the wide copy is the one that is updated, so giving it up changes the numerics.
  finding->offers.push_back(offer(c.profile.training ? Action::bf16_state : Action::store_cast));
  return finding;
}

}  // namespace

Cause upfront_cast() {
  return {.id = "upfront-cast",
          .title = "weights cast all at once",
          .meaning =
              "Weights kept in one type and used in another are cast in every step. If the cast "
              "comes before the loop over the layers, or XLA moves it there, a second copy of "
              "every layer exists at once.",
          .help = "Cast inside the loop, or store the weights in the type that they are used in.",
          .rule = upfront_cast_rule};
}

}  // namespace hbmfit::causes
