#include "hbmfit/diagnose/case.h"

#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/text.h"

namespace hbmfit {

bool is_about_device_memory(const Case& c) {
  const FailureKind kind = c.failure.kind;
  return c.profile.is_whole || kind == FailureKind::compile || kind == FailureKind::program_load ||
         kind == FailureKind::allocation;
}

bool is_refusal(const Case& c) {
  const Symptom symptom = c.failure.symptom;
  return is_about_device_memory(c) && c.failure.kind != FailureKind::none &&
         !c.failure.size_overflowed && c.hardware.backend != Backend::cpu &&
         (symptom == Symptom::request_refused || symptom == Symptom::reservation_refused);
}

bool is_module_load(const Case& c) {
  return c.failure.kind == FailureKind::program_load && c.evidence.framework == Framework::iree;
}

std::optional<Bytes> request_of(const Case& c) {
  if (c.failure.size_overflowed) return std::nullopt;
  const auto size = stated(c.failure, Quantity::requested);
  return size || !c.failure.shape ? size : padded_size(*c.failure.shape);
}

std::optional<double> pool_in_use(const Case& c) {
  const std::string map = stated(c.failure, Detail::pool_map);
  if (map.empty()) return std::nullopt;
  return 1 - static_cast<double>(std::ranges::count(map, '_')) / static_cast<double>(map.size());
}

bool is_training_step(const Case& c) {
  return c.profile.training && c.stage != Stage::eval && c.stage != Stage::init;
}

const Buffer* outsized_array(const Case& c) {
  const Buffer* array = nullptr;
  for (const Buffer& buffer : c.profile.buffers) {
    if (buffer.listed && (array == nullptr || buffer.bytes > array->bytes)) array = &buffer;
  }
  if (array == nullptr || array->stacked) return nullptr;
  const Bytes size = array->bytes - array->padding;
  const auto capacity = c.profile.capacity;
  const bool stands_out = capacity ? ratio(size, *capacity) >= 0.75
                                   : size > gib(pool_in_use(c).value_or(1) < 0.2 ? 1 : 8) &&
                                         ratio(size, total_of(c.profile)) >= 0.75;
  const std::initializer_list<Role> plain = {Role::activations, Role::outputs, Role::inputs,
                                             Role::gradients, Role::unattributed};
  // What an initialisation returns is only presumed to be a weight.
  const bool is_plain = std::ranges::count(plain, array->role) > 0 ||
                        (c.profile.before_batch && array->origin == Origin::output);
  return stands_out && is_plain ? array : nullptr;
}

bool has_known_request(const Case& c) {
  return !c.profile.modest && std::ranges::any_of(c.profile.buffers, [](const Buffer& b) {
    return b.origin == Origin::request && b.likely_role && b.likely_role != Role::activations;
  });
}

Bytes undonated_state(const Case& c) {
  if (c.profile.is_whole) {
    Bytes sum;
    for (const Buffer& buffer : c.profile.buffers)
      sum += buffer.replaces_argument ? total_of(buffer) : Bytes{};
    return sum;
  }
  const auto& program = c.profile.program;
  if (!program || !program->arguments || !program->outputs || !program->aliased) return {};
  const double returned = ratio(*program->outputs, *program->arguments);
  const Bytes fresh = std::min(*program->outputs, *program->arguments) - *program->aliased;
  return returned > 0.7 && returned < 1.1 && fresh > *program->outputs / 4 ? fresh : Bytes{};
}

// High from a third of the need, medium from an eighth or from half the gap, and low from 2.5%.
// Bytes that are only presumed never give high confidence alone. A small program that fails at run
// time is not blamed, since the memory went elsewhere.
std::optional<Confidence> weigh(const Case& c, Bytes bytes, Bytes known) {
  if (!is_about_device_memory(c) || c.profile.modest) return std::nullopt;
  const Profile& profile = c.profile;
  const double share = ratio(bytes, total_of(profile));
  const bool matters_to_gap = profile.gap && bytes >= *profile.gap / 2;
  if (share < 0.025) return std::nullopt;
  if (share < 0.12 && !matters_to_gap) return Confidence::low;
  // The share is of the whole need only if the whole need is known.
  const bool is_whole = profile.program || (profile.capacity && bytes > *profile.capacity / 2);
  return share >= 0.33 && is_whole && known >= bytes / 4 ? Confidence::high : Confidence::medium;
}

std::optional<Finding> finding_for_role(const Case& c, Role role) {
  Bytes known = bytes_in(c.profile, role);
  const Bytes presumed = presumed_bytes_in(c.profile, role) - known;
  // Much padding is a cause of its own.
  const std::vector<const Buffer*> listed = listed_in(c.profile, role);
  for (const Buffer* buffer : listed) {
    if (buffer->padding > buffer->bytes / 10) known -= buffer->padding * buffer->count;
  }
  const auto confidence = weigh(c, known + presumed, known);
  if (!confidence) return std::nullopt;

  const bool is_guess = !listed.empty() && listed.front()->basis == Basis::estimated;
  Finding finding{is_guess ? std::min(*confidence, Confidence::medium) : *confidence,
                  known + presumed};
  if (is_guess)
    finding.evidence.emplace_back(
        "Only the shape says so, and an ordinary activation can have the same one.");
  constexpr std::size_t most_shown = 2;
  for (std::size_t i = 0; i < std::min(listed.size(), most_shown); ++i)
    finding.evidence.push_back(arithmetic_of(*listed[i]));
  if (presumed > known / 4 && !listed.empty()) {
    finding.evidence.push_back(
        fmt::format("The log lists {} of this; the other {} are unlisted temporaries, probably "
                    "more of the same.",
                    to_string(known), to_string(presumed)));
  }
  return finding;
}

std::string arithmetic_of(const Buffer& buffer) {
  std::string text = buffer.count > 1 ? fmt::format("{} x ", buffer.count) : "";
  if (buffer.shape && !buffer.shape->is_tuple) {
    const int bits = buffer.shape->type.bits;
    text += fmt::format("{} x {}", shape_with_axes(buffer),
                        bits % 8 == 0 ? count_of(bits / 8, "byte") : count_of(bits, "bit"));
    if (buffer.padding > buffer.bytes / 100)
      text += fmt::format(" + {} of padding", to_string(buffer.padding * buffer.count));
  } else {
    text += to_string(buffer.bytes);
  }
  if (buffer.shape || buffer.count > 1) text += " = " + to_string(total_of(buffer));
  return buffer.source.empty()
             ? text
             : fmt::format("{}, {} {}", text, buffer.origin == Origin::argument ? "in" : "made at",
                           buffer.source);
}

std::string size_and_share(const Case& c, Bytes bytes) {
  if (!c.profile.program) return to_string(bytes);
  return fmt::format("{} ({} of the need)", to_string(bytes),
                     percent(ratio(bytes, c.profile.program->total)));
}

std::string amount_of(const Case& c, Role role, Bytes bytes) {
  const bool is_presumed =
      !listed_in(c.profile, role).empty() && ratio(bytes_in(c.profile, role), bytes) < 0.9;
  return (is_presumed ? "up to " : "") + size_and_share(c, bytes);
}

std::vector<Offer> fewer_tokens(const Case& c) {
  if (c.profile.before_batch || c.profile.in_optimizer || is_module_load(c)) return {};
  if (c.profile.is_whole && !c.profile.batch && !c.profile.serving) return {};
  if (c.profile.serving) return {offer(Action::fewer_batched_tokens), offer(Action::smaller_batch)};
  if (c.profile.batch == 1) return {offer(Action::shorter_sequence)};
  std::vector<Offer> offers;
  if (is_training_step(c) && !c.profile.couples_examples)
    offers.push_back(offer(Action::accumulate_gradients));
  offers.push_back(offer(Action::smaller_batch));
  return offers;
}

std::vector<Offer> smaller_state(const Case& c) {
  std::vector<Offer> offers;
  // Some frameworks shard by themselves, and a collective shows that a job does.
  const bool is_sharded =
      (c.profile.is_whole ? c.profile.gathers_weights : c.profile.devices.has_value()) ||
      !spelling_of({Action::shard_state}, c.framework);
  offers.push_back(offer(is_sharded ? Action::more_devices : Action::shard_state));
  const bool has_moments = bytes_in(c.profile, Role::optimizer_state) > Bytes{};
  if (has_moments) append(offers, {offer(Action::bf16_moments), offer(Action::offload_optimizer)});
  const bool is_updated = !c.profile.serving && c.profile.program &&
                          c.profile.program->aliased > c.profile.program->total / 4;
  offers.push_back(offer(c.profile.training || has_moments || is_updated ? Action::bf16_state
                                                                         : Action::quantise));
  return offers;
}

Offer offer(Action action, std::string subject) { return {{action, 1, std::move(subject)}}; }

void append(std::vector<Offer>& offers, const std::vector<Offer>& more) {
  offers.insert(offers.end(), more.begin(), more.end());
}

}  // namespace hbmfit
