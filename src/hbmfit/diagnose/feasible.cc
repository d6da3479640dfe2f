#include "hbmfit/diagnose/feasible.h"

#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/device_maker.h"
#include "hbmfit/diagnose/situation.h"
#include "hbmfit/frameworks/attention_kernel.h"

namespace hbmfit {
namespace {

// Scores are often f32 in a 16-bit model, so every array that is known has to be.
bool is_all_f32(const Profile& profile) {
  const auto has_floats = [](const Buffer& b) { return b.shape && is_floating(b.shape->type); };
  return std::ranges::any_of(profile.buffers, has_floats) &&
         std::ranges::none_of(profile.buffers, [&](const Buffer& b) {
           return has_floats(b) && b.shape->type.bits < 32;
         });
}

// Logits that a loop makes a block at a time are named for it.
bool has_blockwise_loss(const Case& c) {
  const std::vector<const Buffer*> logits = listed_in(c.profile, Role::logits);
  if (logits.empty() || !logits.front()->shape) return false;
  return std::ranges::any_of(c.failure.buffers, [&](const ListedBuffer& entry) {
    return entry.shape && entry.shape->dims == logits.front()->shape->dims &&
           contains(entry.op_name, "while") &&
           contains_any(lower(entry.op_name), {"chunk", "blockwise", "tiling", "fused_"});
  });
}

// Where only the maker is known, one of its usual kinds answers for the device.
bool lacks_attention_kernel(const Case& c) {
  const Device* const device = is_on_trainium(c) ? find_device("trn2")
                               : c.hardware.device == nullptr && is_on_amd(c)
                                   ? find_device("mi300x")
                                   : c.hardware.device;
  const Backend backend = device != nullptr ? device->backend : c.hardware.backend;
  return backend == Backend::gpu && !has_attention_kernel(c.framework, backend, device);
}

bool is_possible(const Case& c, Action action) {
  const ActionInfo& info = info_of(action);
  if (is_ruled_out(c, info.id)) return false;
  if (info.divides_batch && c.profile.batch == 1 && !c.profile.serving) return false;
  if (action == Action::unified_memory)
    return c.hardware.backend == Backend::gpu && !is_on_trainium(c);
  if (action == Action::raise_pool || action == Action::lower_pool)
    return !is_on_trainium(c) || !is_built_on_jax(c.framework);
  // MaxText has no attention in blocks to fall back on.
  if (action == Action::flash_attention && c.framework == Framework::maxtext)
    return !lacks_attention_kernel(c);
  if (action == Action::blockwise_loss || action == Action::vocabulary_blocks)
    return !has_blockwise_loss(c);
  return true;
}

// A refused request does not show the batch.
bool may_have_no_batch(const Case& c) {
  return !c.profile.batch && !c.profile.program && !c.profile.serving && !c.failure.shape &&
         library_words(c, Action::shorter_sequence).empty();
}

std::string own_words(const Case& c, Action action) {
  if (action == Action::flash_attention && lacks_attention_kernel(c)) {
    if (c.framework == Framework::jax)
      return "`jax.lax.map(jax.checkpoint(attend), q_blocks)` over blocks of queries.";
    if (c.framework == Framework::levanter) return "`--model.attn_backend jax_flash`";
    if (c.framework == Framework::torch_xla)
      return "Use this device's own fused kernel, or attend for a block of queries at a time.";
  }
  if (action == Action::flash_attention && c.framework == Framework::jax &&
      c.hardware.backend == Backend::gpu && is_all_f32(c.profile)) {
    return "`jax.lax.map(jax.checkpoint(attend), q_blocks)` over blocks of queries. cuDNN's fused "
           "kernel would need q, k and v in 16 bits.";
  }
  return library_words(c, action);
}

}  // namespace

std::vector<Offer> feasible(const Case& c, std::vector<Offer> offers) {
  std::erase_if(offers, [&](const Offer& offer) { return !is_possible(c, offer.change.action); });
  return offers;
}

void reword(const Case& c, std::vector<Fix>& fixes) {
  for (Fix& fix : fixes) {
    if (const std::string words = own_words(c, fix.change.action); !words.empty())
      fix.how = filled_in(words, fix.change);
    if (info_of(fix.change.action).divides_batch && may_have_no_batch(c))
      fix.how += " If the batch is 1, shorten the input or lower its resolution.";
  }
}

std::optional<std::string> contradiction_in(const Failure& failure) {
  const auto capacity = stated(failure, Quantity::capacity);
  if (!capacity || failure.kind != FailureKind::allocation ||
      failure.symptom != Symptom::request_refused)
    return std::nullopt;
  const Bytes most = scale(*capacity, 1.02);  // printed figures are rounded
  if (const auto free = stated(failure, Quantity::free); free > most) {
    return fmt::format(
        "The log's figures contradict each other: {} is free, of {} in all. The driver may be "
        "counting another pool, so no cause is sure.",
        to_string(*free), to_string(*capacity));
  }
  if (const auto used = stated(failure, Quantity::used); used > most) {
    return fmt::format(
        "The log's figures contradict each other: {} is in use, of {} in all. Some drivers, as on "
        "Windows, spill into host RAM, so no cause is sure.",
        to_string(*used), to_string(*capacity));
  }
  return std::nullopt;
}

}  // namespace hbmfit
