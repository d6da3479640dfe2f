#include "hbmfit/estimate/model_range.h"

#include <algorithm>

#include "hbmfit/frameworks/habits.h"
#include "hbmfit/model/compressed_pool.h"

// docs/figures.md has the published runs and the compiles that set these shares.
namespace hbmfit {
namespace {

// Of the temporaries, for training with flash attention on a TPU.
constexpr double tpu_under = 0.12;
// Past the capacity, what the compiler could avoid has already been recomputed.
constexpr double tpu_under_when_full = 0.08;
constexpr double tpu_stacks_under = 0.03;  // what the layers keep is fixed by the policy
constexpr double tpu_over = 0.1;
constexpr double tpu_room_for_gathering = 0.1;
// Of the temporaries elsewhere, as our program is not the framework's own.
constexpr double imitation_share = 0.05;
constexpr double routing_share = 0.05;    // frameworks differ most in how they route to experts
constexpr double unmeasured_share = 0.5;  // not fitted: see has_unmeasured_layers()
// Of the total, for each of the first settings that are not modelled.
constexpr double unmodelled_share = 0.12;
constexpr int most_unmodelled = 3;

// A TPU's compiler may hold one more copy of some weights, as the job's flags decide: a 16-bit cast
// of all of a device's own, or the next layer's, gathered ahead of time. Its scheduler gathers
// early only where it sees room, so that counts up to `room`.
Bytes further_weights(const Architecture& model, const Settings& s, const StepSizes& sizes,
                      Bytes room) {
  const Bytes own =
      scale(sizes.weights, static_cast<double>(s.compute_dtype.bits) / weights_dtype(s).bits);
  const std::int64_t shards = s.mesh.fsdp * s.mesh.context;
  const std::int64_t layers = std::max<std::int64_t>(model.layers / s.mesh.pipeline, 1);
  const Bytes gathered = shards > 1 ? std::min(own / layers * shards, room) : Bytes{};
  return std::max(gathered, own < sizes.weights ? own : Bytes{});
}

// Our step keeps the logits and their cotangents in the type that is computed in, and widens them
// where they are read. Hand-written code often keeps both in f32.
Bytes wider_logits(const Architecture& model, const Settings& s) {
  const auto [kind, size] = s.loss_block;
  const std::int64_t positions = kind == LossBlock::Kind::positions ? std::min(size, s.seq) : s.seq;
  const std::int64_t words =
      kind == LossBlock::Kind::vocab ? std::min(size, model.vocab) : model.vocab;
  const double share =
      static_cast<double>(s.batch) / static_cast<double>(s.grad_accum * device_count(s.mesh));
  return scale({checked_multiply(positions, words)}, 2 * share * (32 - s.compute_dtype.bits) / 8);
}

// vLLM frees the keys that a window has left only once their step has ended, and steps overlap. It
// will not start without room for those. As a share of the cache that the requests keep.
double keys_in_flight(const Architecture& model, const Settings& s) {
  if (s.task != Task::serve || s.framework != Framework::vllm || model::is_compressed(model))
    return 0;
  const double share = static_cast<double>((s.mesh.pipeline + 1) * s.step_tokens) /
                       static_cast<double>(ceil_divide(s.batch, batch_ways(s.mesh)));
  double kept = 0;
  double further = 0;
  for (const LayerShape& layer : model.plan) {
    const AttentionShape& own = layer.attention;
    if (own.heads == 0 || own.shares_cache) continue;
    const auto width = static_cast<double>(own.kv_heads * (own.head_size + own.value_size));
    const std::int64_t tokens = own.window > 0 ? std::min(own.window, s.seq) : s.seq;
    kept += width * static_cast<double>(tokens);
    further += width * std::min(share, static_cast<double>(s.seq - tokens));
  }
  return kept > 0 ? further / kept : 0;
}

void set_tpu_training_range(const Architecture& model, const Settings& s, const StepSizes& sizes,
                            bool is_full, ProgramTotals& totals) {
  const Bytes temporaries = totals.temporaries.value_or(Bytes{});
  // Where nothing orders the layers, the compiler's schedule is freer, and needs more than ours.
  const bool is_ordered = s.scan || habits_of(s).finishes_each_layer;
  if (s.attention.kind == Attention::Kind::flash) {
    const Bytes stacks = std::min(sizes.stacks, temporaries);
    totals.under = scale(temporaries - stacks, is_full ? tpu_under_when_full : tpu_under) +
                   scale(stacks, tpu_stacks_under);
    if (is_ordered) totals.over = scale(temporaries, tpu_over);
  }
  const double most = tpu_room_for_gathering + (model.experts > 0 ? routing_share : 0);
  totals.over += further_weights(model, s, sizes, scale(temporaries, most));
  // Gradients that are summed across slices may arrive beside those that were sent.
  if (across_slices(s).data > 1) totals.over += sizes.weights;
  if (s.framework == Framework::jax) totals.over += wider_logits(model, s);
}

}  // namespace

void set_model_range(const Architecture& model, const Settings& settings, const StepSizes& sizes,
                     int unmodelled, std::optional<Bytes> capacity, ProgramTotals& totals) {
  const Bytes temporaries = totals.temporaries.value_or(Bytes{});
  if (settings.backend == Backend::tpu && settings.task == Task::train) {
    set_tpu_training_range(model, settings, sizes, capacity && totals.total > *capacity, totals);
  } else {
    const Bytes imitation =
        scale(temporaries, settings.framework == Framework::jax ? 0 : imitation_share);
    totals.under += imitation;
    totals.over += imitation + scale(temporaries, model.experts > 0 ? routing_share : 0);
    // A pipeline may add each pass's gradients in place, where our step first makes them whole.
    if (settings.task == Task::train && settings.mesh.pipeline > 1) totals.under += sizes.weights;
  }
  totals.over += scale(sizes.cache, keys_in_flight(model, settings));
  const Bytes doubt = scale(totals.total, unmodelled_share * std::min(unmodelled, most_unmodelled));
  totals.over += doubt + scale(temporaries, has_unmeasured_layers(model) ? unmeasured_share : 0);
  totals.under = std::min(totals.under + doubt / 2, temporaries);
}

}  // namespace hbmfit
