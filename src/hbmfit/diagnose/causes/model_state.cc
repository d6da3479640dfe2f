#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

std::string adam_arithmetic(const Case& c) {
  const double on_device = *c.profile.parameters_per_device;
  const auto devices = c.hardware.devices;
  const std::string billions =
      fmt::format("{:.2f}e9", on_device * static_cast<double>(devices.value_or(1)) / 1e9);
  return fmt::format(
      "Inferred: f32 weights and two Adam moments of {} parameters {} ({} x 12 bytes{}).", billions,
      devices ? "on " + count_of(*devices, "device") : "on each device", billions,
      devices ? fmt::format(" / {}", *devices) : "");
}

std::optional<Finding> from_arguments(const Case& c) {
  const Profile& profile = c.profile;
  if (!profile.program || c.profile.modest) return std::nullopt;
  Bytes gradients;
  for (const Buffer* buffer : listed_in(profile, Role::gradients))
    gradients += is_unsharded_gradient(*buffer) ? Bytes{} : total_of(*buffer);
  const Bytes known =
      bytes_in(profile, Role::weights) + bytes_in(profile, Role::optimizer_state) + gradients;
  const Bytes state = known > Bytes{} || profile.is_whole ? known : bytes_in(profile, Role::inputs);
  const Bytes total = profile.program->total;
  const double of_need = ratio(state, total);
  const double of_room = ratio(state, profile.capacity.value_or(total));
  if (of_room < 0.33 || of_need < 0.15) return std::nullopt;

  const bool donation_suffices = profile.gap && undonated_state(c) >= *profile.gap;
  const bool dominates = of_room >= 0.6 && (of_need >= 0.4 || of_room >= 1) &&
                         (profile.capacity || profile.is_whole) && !donation_suffices;
  Finding finding{dominates && known > Bytes{} ? Confidence::high : Confidence::medium,
                  state,
                  {},
                  {},
                  smaller_state(c)};
  const std::string_view what = known == Bytes{} ? "The arguments, probably weights,"
                                : bytes_in(profile, Role::optimizer_state) > Bytes{}
                                    ? "Weights and optimizer state"
                                    : "The weights";
  if (gradients > Bytes{}) {
    finding.evidence.push_back(
        fmt::format("That includes {} of their gradients and updates.", to_string(gradients)));
  }
  if (profile.serving || (profile.is_whole && !profile.training)) finding.title = "the weights";
  finding.summary = fmt::format("{} take {}", what, size_and_share(c, state));
  if (!profile.capacity) {
    finding.summary += ".";
  } else if (of_room >= 1) {
    finding.summary += ", more than the device has.";
  } else {
    finding.summary +=
        fmt::format(", and leave {} for all else.", to_string(*profile.capacity - state));
  }
  if (profile.parameters_per_device) finding.evidence.push_back(adam_arithmetic(c));
  if (ratio(profile.program->aliased.value_or(Bytes{}), state - gradients) > 0.9 &&
      !profile.serving) {
    finding.evidence.emplace_back("They are donated: the results reuse their memory.");
  }
  return finding;
}

Finding from_module_load(const Case& c) {
  const auto request = request_of(c);
  const Bytes room = c.profile.capacity.value_or(gib(16));  // most accelerators have this
  const bool is_huge = request > room;
  return {is_huge ? Confidence::medium : Confidence::low,
          request,
          is_huge
              ? fmt::format(
                    "One block of the module's weights takes {}, which is {}.", to_string(*request),
                    c.profile.capacity ? "more than the device has" : "more than many devices have")
              : "If the device is yours alone, the module's weights are too large for it.",
          {},
          smaller_state(c)};
}

// Named when the arguments take a third of the device or more, or the job failed while it made,
// loaded or updated the weights.
std::optional<Finding> model_state_rule(const Case& c) {
  if (c.failure.symptom == Symptom::weights_over_budget) {
    return Finding{Confidence::high,
                   stated(c.failure, Quantity::used),
                   "The weights alone take more than the server may use, so no cache can be made.",
                   {},
                   smaller_state(c)};
  }
  if (!is_about_device_memory(c) || c.failure.size_overflowed) return std::nullopt;
  if (c.profile.before_batch && outsized_array(c) != nullptr) return std::nullopt;
  if (auto finding = from_arguments(c)) return finding;
  if (is_module_load(c)) return from_module_load(c);
  if (is_refusal(c) && c.profile.in_optimizer) {
    return Finding{
        Confidence::high,
        c.profile.capacity,
        "Memory ran out in the optimizer's update, after the activations were freed. What remains "
        "is the weights, their gradients and the optimizer's state: 16 bytes for each parameter, "
        "with Adam in f32.",
        {},
        {offer(Action::leaner_optimizer), offer(Action::shard_state), offer(Action::bf16_state),
         offer(Action::train_adapters)}};
  }
  if (is_refusal(c) && c.profile.before_batch) {
    Finding finding{Confidence::medium,
                    std::nullopt,
                    fmt::format("Memory ran out while the weights were being {}, before any batch: "
                                "they may be too large for one device.",
                                c.stage == Stage::init ? "made" : "loaded"),
                    {},
                    smaller_state(c)};
    if (!c.profile.training) finding.title = "the weights";
    if (c.failure.shape && !c.profile.modest && !c.profile.buffers.empty()) {
      finding.evidence.push_back("One weight alone is " + arithmetic_of(c.profile.buffers.front()));
      finding.offers.insert(finding.offers.begin(), offer(Action::smaller_layer));
    }
    return finding;
  }
  // With the arguments uncounted, copies of the weights still show how large they are.
  const Bytes copied = bytes_in(c.profile, Role::copies) + bytes_in(c.profile, Role::casts);
  if (c.profile.capacity && copied > *c.profile.capacity / 2 && c.profile.program &&
      !c.profile.program->arguments) {
    return Finding{Confidence::medium,
                   copied,
                   fmt::format("The weights must take about as much as their copies, {}, and the "
                               "report does not count them.",
                               to_string(copied)),
                   {},
                   smaller_state(c)};
  }
  return std::nullopt;
}

}  // namespace

Cause model_state() {
  return {.id = "model-state",
          .title = "weights and optimizer state",
          .meaning =
              "Weights and optimizer state stay on the device for the whole job, whatever the "
              "batch. Training in f32 with Adam takes 12 bytes for each parameter, before any "
              "gradient or activation: 89 GiB for 8 billion. They are only divided among devices "
              "if they are sharded; plain data parallelism keeps a whole copy on each.",
          .help =
              "Shard them, over more devices if need be; narrow their types; or move the "
              "optimizer's state to the host. A smaller batch does nothing for them.",
          .rule = model_state_rule};
}

}  // namespace hbmfit::causes
