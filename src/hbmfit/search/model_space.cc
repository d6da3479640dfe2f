#include "hbmfit/search/model_space.h"

#include <algorithm>
#include <numeric>

#include "hbmfit/base/text.h"
#include "hbmfit/frameworks/attention_kernel.h"
#include "hbmfit/frameworks/habits.h"
#include "hbmfit/hardware/topology.h"

namespace hbmfit {
namespace {

template <typename List, typename Item>
bool lists(const List& list, const Item& item) {
  return std::ranges::count(list, item) > 0;
}

std::int64_t divisor_up_to(std::int64_t whole, std::int64_t most) {
  most = std::max<std::int64_t>(most, 1);
  while (whole % most != 0) --most;
  return most;
}

// How data parallelism and FSDP may share so many devices. Whole copies of the state are worth
// their memory where they spare a slow link, or all gathering.
std::vector<std::int64_t> fsdp_sizes(const ModelJob& job, const Settings& s, std::int64_t rest,
                                     std::int64_t inner) {
  const Habits& habits = habits_of(s.framework);
  if (!lists(habits.axes, "fsdp")) return {1};
  const Device* const device = job.target.hardware.device;
  const std::int64_t most =
      habits.shards_largest_dimension ? rest : std::gcd(rest, job.model.hidden);
  const std::int64_t near = s.backend == Backend::gpu && device != nullptr
                                ? device->host_devices
                                : device_count(s.mesh) / s.slices;
  std::vector<std::int64_t> sizes;
  for (const std::int64_t size :
       {std::gcd(most, std::max<std::int64_t>(near / inner, 1)), most, std::int64_t{1}}) {
    if (!lists(sizes, size)) sizes.push_back(size);
  }
  return sizes;
}

}  // namespace

Attention leanest_attention(const ModelJob& job, const Settings& settings) {
  // A GPU's kernels take only 16 bits.
  const bool has_kernel =
      has_attention_kernel(settings.framework, settings.backend, job.target.hardware.device) &&
      (settings.backend != Backend::gpu || settings.compute_dtype.bits <= 16);
  const Habits& habits = habits_of(settings.framework);
  const std::vector<Attention::Kind>& kinds = habits.attentions;
  // PyTorch/XLA's kernel cannot drop attention weights out, so with it the numerics would change.
  if (habits.applies_dropout && job.model.has_dropout && settings.task == Task::train) return {};
  if (has_kernel || kinds.size() == 1) return {Attention::Kind::flash};
  if (!lists(kinds, Attention::Kind::blocks) || settings.seq <= 512) return {};
  return {Attention::Kind::blocks, divisor_up_to(settings.seq, 512)};
}

std::vector<LossBlock> loss_blocks_for(const Architecture& model, const Settings& settings) {
  const LossBlock::Kind kind = habits_of(settings).loss_block;
  const bool has_logits = model.vocab > 0 && (model.family != Family::encoder || model.has_lm_head);
  if (settings.task != Task::train || kind == LossBlock::Kind::none || !has_logits) return {{}};
  if (kind == LossBlock::Kind::vocab) return {{}, {kind, model.vocab > 65536 ? 8192 : 4096}};
  const std::int64_t positions = divisor_up_to(settings.seq, settings.seq / 16);
  if (positions < 8) return {{}};
  return {{}, {kind, positions}};
}

std::vector<Parallelism> meshes_for(const ModelJob& job, const Settings& settings, bool is_wide) {
  const Habits& habits = habits_of(settings.framework);
  const Device* const device = job.target.hardware.device;
  const std::int64_t devices = device_count(settings.mesh);
  const bool trains = settings.task == Task::train;
  const auto sizes = [&](const char* axis, std::int64_t of, std::int64_t most) {
    std::vector<std::int64_t> all = divisors(lists(habits.axes, axis) ? of : 1);
    std::erase_if(all, [&](std::int64_t size) { return size > most; });
    return all;
  };
  // FSDPv2 has no tensor axis of its own: every weight must be marked by hand.
  const std::int64_t most_tensor = is_wide ? devices / slices_among(devices, settings)
                                   : habits.shards_largest_dimension ? 1
                                   : settings.backend == Backend::gpu && device != nullptr
                                       ? device->host_devices
                                   : trains ? 8
                                            : devices;
  const std::int64_t most_context = settings.task == Task::serve ? 1
                                    : is_wide || (trains && settings.batch * 2 <= devices)
                                        ? settings.seq / 512
                                        : 1;
  std::vector<Parallelism> meshes;
  for (const std::int64_t pipeline : sizes("pipeline", devices, trains ? 1 : job.model.layers)) {
    const std::int64_t stage = devices / pipeline;
    for (const std::int64_t context :
         sizes("context", std::gcd(stage, settings.seq), std::max<std::int64_t>(most_context, 1))) {
      for (const std::int64_t tensor :
           sizes("tensor", std::gcd(stage / context, job.model.heads), most_tensor)) {
        const std::int64_t left = stage / context / tensor;
        for (const std::int64_t expert :
             sizes("expert", job.model.experts > 0 ? std::gcd(left, job.model.experts) : 1, left)) {
          // Mixed with other ways to split a layer, it only adds to the traffic.
          if (!is_wide && trains && expert > 1 && tensor * context > 1) continue;
          const std::int64_t rest = left / expert;
          for (const std::int64_t fsdp : fsdp_sizes(job, settings, rest, stage / rest))
            meshes.push_back({pipeline, rest / fsdp, fsdp, expert, context, tensor});
        }
      }
    }
  }
  return meshes;
}

std::vector<RematChoice> remat_choices_for(const Settings& settings, bool pins_remat,
                                           bool pins_offload) {
  if (settings.task != Task::train) return {{settings.remat}};
  const Habits& habits = habits_of(settings.framework);
  std::vector<Remat> policies = pins_remat ? std::vector{settings.remat} : habits.policies;
  if (!pins_remat && settings.framework == Framework::maxtext && settings.mesh.pipeline > 1)
    std::erase_if(policies, [](const Remat& policy) { return policy.kind == Remat::Kind::none; });
  std::vector<RematChoice> choices;
  for (const Remat& policy : policies) {
    const bool clashes =
        pins_offload &&
        (settings.offload.empty() ? !policy.offloaded.empty() : policy.kind == Remat::Kind::none);
    if (pins_remat || !clashes)
      choices.push_back({policy, pins_offload ? settings.offload : std::vector<std::string>()});
  }
  if (pins_offload || !lists(habits.offloads, "decoder_layer_input")) return choices;
  const Remat base = pins_remat ? settings.remat : Remat{"full"};
  if (base.kind != Remat::Kind::names) return choices;
  // As MaxText's published recipes do.
  if (!pins_remat && settings.framework == Framework::maxtext)
    choices.push_back(
        {base, {"decoder_layer_input", "query_proj", "key_proj", "value_proj", "out_proj"}});
  choices.push_back({base, {"decoder_layer_input"}});
  return choices;
}

std::vector<std::int64_t> accumulations_for(const Settings& settings) {
  const std::int64_t ways = batch_ways(settings.mesh);
  if (settings.task != Task::train || settings.batch % ways != 0) return {1};
  // Counts that are close to the one before save too little to be worth a trial.
  std::vector<std::int64_t> counts;
  for (const std::int64_t count : divisors(settings.batch / ways)) {
    if (counts.empty() || count * 2 >= counts.back() * 3) counts.push_back(count);
  }
  return counts;
}

}  // namespace hbmfit
