#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/frameworks/attention_kernel.h"
#include "hbmfit/frameworks/framework_info.h"
#include "hbmfit/frameworks/habits.h"

namespace hbmfit {
namespace {

Choices maxtext_defaults(Task /*task*/, const Circumstances& around) {
  return {{"ici-mesh", "fsdp=-1"},
          {"dcn-mesh", "data=-1"},
          {"per-device-batch", "12"},
          {"seq", "2048"},
          {"param-dtype", "f32"},
          {"compute-dtype", "bf16"},
          {"optimizer", "adamw"},
          {"remat", "full"},
          {"attention", has_attention_kernel(Framework::maxtext, around.backend, around.device)
                            ? "flash"
                            : "dense"}};
}

std::vector<Remat> policies() {
  const auto with = [](std::vector<std::string> names, const std::vector<std::string>& more) {
    names.insert(names.end(), more.begin(), more.end());
    return names;
  };
  const std::vector<std::string> qkv = {"query_proj", "key_proj", "value_proj"};
  const std::vector<std::string> attention = with(qkv, {"out_proj"});
  const std::vector<std::string> minimal = with(attention, {"mlpwi_0", "mlpwi_1", "mlpwo"});
  using enum Remat::Kind;
  return {{"none", none},
          {"minimal_with_context", names, with(minimal, {"context"})},
          {"minimal", names, minimal},
          {"minimal_offloaded", names, {}, minimal},
          {"save_dot_with_context_except_mlp", names, with(attention, {"context"})},
          {"save_dot_except_mlpwi", names, with(attention, {"mlpwo"})},
          {"save_dot_except_mlp", names, attention},
          {"save_qkv_proj", names, qkv},
          {"qkv_proj_offloaded", names, {}, qkv},
          {"save_out_proj", names, {"out_proj"}},
          {"full"}};
}

// Only the policy `custom` reads the keys of single activations.
std::string remat_line(const Settings& s) {
  if (s.offload.empty() && s.remat.name != "custom") return "remat_policy=" + s.remat.name;
  std::string line = "remat_policy=custom";
  for (const std::string& name : activation_names()) {
    if (std::ranges::count(s.offload, name) + std::ranges::count(s.remat.offloaded, name) > 0) {
      line += fmt::format(" {}=offload", name);
    } else if (std::ranges::count(s.remat.saved, name) > 0) {
      line += fmt::format(" {}=device", name);
    } else if (is_stated(s, name)) {
      line += fmt::format(" {}={}", name, name == "decoder_layer_input" ? "device" : "remat");
    }
  }
  return line;
}

// The sizes of FSDP within a slice and of the data axis across slices are always given, as by
// default they take all that is left.
std::string mesh_line(const Settings& s) {
  const Parallelism across = across_slices(s);
  std::vector<std::string> keys;
  const auto add = [&](const std::string& key, std::int64_t size, bool takes_the_rest) {
    if (size > 1 || takes_the_rest || is_stated(s, key))
      keys.push_back(fmt::format("{}={}", key, size));
  };
  for (const MeshAxis& axis : mesh_axes) {
    add(fmt::format("ici_{}_parallelism", axis.name), s.mesh.*axis.size / across.*axis.size,
        axis.name == "fsdp");
    add(fmt::format("dcn_{}_parallelism", axis.name), across.*axis.size,
        axis.name == "data" && device_count(across) > 1);
  }
  // Its further axes, which are counted among those.
  for (const std::string& key : s.stated) {
    const auto is_set = [&](const std::string& done) { return done.starts_with(key + '='); };
    if (key.ends_with("_parallelism") && std::ranges::none_of(keys, is_set)) add(key, 1, false);
  }
  return join(keys, " ");
}

// With packed examples, Transformer Engine must be told the most in one sequence. 32 is what
// MaxText's own files for GPUs give.
std::string maxtext_attention_line(const Settings& s) {
  if (s.attention.kind != Attention::Kind::flash) return "attention=dot_product";
  if (s.backend != Backend::gpu || !has_attention_kernel(s.framework, s.backend, s.device))
    return "attention=flash";
  const bool is_settled = is_stated(s, "max_segments_per_seq") || is_stated(s, "packing");
  return std::string("attention=cudnn_flash_te") + (is_settled ? "" : " max_segments_per_seq=32");
}

std::vector<std::string> maxtext_lines(const Settings& s) {
  std::vector<std::string> lines = {
      mesh_line(s),
      fmt::format(
          "per_device_batch_size={}",
          static_cast<double>(s.batch) / static_cast<double>(device_count(s.mesh) * s.grad_accum)),
      fmt::format("max_target_length={}", s.seq), maxtext_attention_line(s)};
  const auto add_if = [&](bool differs, const std::string& line) {
    if (differs) lines.push_back(line);
  };
  add_if(is_quantised(s),
         fmt::format("quantization={}{}", is_floating(s.param_dtype) ? "fp" : "int",
                     s.param_dtype.bits));
  add_if(s.param_dtype.bits == 16, "weight_dtype=" + numpy_name(s.param_dtype));
  add_if(s.compute_dtype.name != "bf16", "dtype=" + numpy_name(s.compute_dtype));
  add_if(!s.scan, "scan_layers=false");
  add_if(s.task == Task::serve && s.kv_dtype.bits <= 8, "quantize_kvcache=true");
  if (s.task != Task::train) return lines;
  lines.push_back(remat_line(s));
  const auto set_if = [&](bool differs, std::string_view key, const auto& value) {
    add_if(differs || is_stated(s, key), fmt::format("{}={}", key, value));
  };
  set_if(s.grad_accum > 1, "gradient_accumulation_steps", s.grad_accum);
  const bool is_tiled = s.loss_block.kind == LossBlock::Kind::positions;
  set_if(is_tiled, "num_vocab_tiling", is_tiled ? s.seq / s.loss_block.size : 1);
  set_if(shards_optimizer(s), "shard_optimizer_over_data", shards_optimizer(s));
  add_if(s.grad_dtype.bits < s.param_dtype.bits, "grad_dtype=" + numpy_name(s.grad_dtype));
  add_if(s.mu_dtype != s.param_dtype, "mu_dtype=" + numpy_name(s.mu_dtype));
  add_if(s.optimizer > Optimizer::adamw, fmt::format("opt_type={}", to_string(s.optimizer)));
  add_if(s.eval_batch > 0, fmt::format("eval_per_device_batch_size={}", s.eval_batch));
  set_if(s.offloads_optimizer, "optimizer_memory_host_offload", s.offloads_optimizer);
  add_if(s.lora > 0, fmt::format("lora.enable_lora=true lora.lora_rank={}", s.lora));
  return lines;
}

// From configs/base.yml, layers/ and optimizers.py of MaxText 0.2.7.
const Habits& maxtext_habits() {
  using enum Optimizer;
  static const Habits habits = [] {
    Habits made = {
        .defaults = maxtext_defaults,
        .spell = maxtext_lines,
        .tasks = {Task::train, Task::infer, Task::serve},
        .axes = {"data", "fsdp", "tensor", "context", "expert", "pipeline"},
        .optimizers = {adam, adamw, sgd, muon},
        .policies = policies(),
        .offloads = activation_names(),
        .attentions = {Attention::Kind::flash, Attention::Kind::dense},
        .loss_block = LossBlock::Kind::positions,
        .cache_type = "s8",
        .has_mu_dtype = true,
        .has_zero1 = true,
        .has_grad_dtype = true,
        .plain_attention = PlainAttention::unnormalised,
        .takes_hosts_for_slices = true,
        .stacks_layers_second = true,
        .splits_residual_stream = true,
        .caches_whole_heads = true,
    };
    made.offloads.emplace_back("optimizer");
    return made;
  }();
  return habits;
}

}  // namespace

// Keys of configs/base.yml in MaxText 0.2.7.
FrameworkInfo maxtext_info() {
  using enum Action;
  static constexpr auto table = std::to_array<Spelling>({
      {flash_attention,
       "`attention=flash` (on a GPU, `attention=cudnn_flash_te max_segments_per_seq=32`)"},
      {shard_scores, "Multiply `ici_tensor_parallelism` by {factor}."},
      {blockwise_loss, "`num_vocab_tiling=16`"},
      {remat, "`remat_policy=full`, if you chose another policy."},
      {accumulate_gradients,
       "Divide `per_device_batch_size` by {factor}, and multiply `gradient_accumulation_steps` by "
       "{factor}."},
      {smaller_batch, "Divide `per_device_batch_size` by {factor}."},
      {shorter_sequence,
       "Divide `max_target_length` by {factor}, or keep it and set "
       "`ici_context_parallelism={factor}`."},
      {bf16_compute, ""},  // the default
      {donate, ""},        // always done
      {shard_state, ""},   // the default

      {more_devices, "Run on the larger slice with `ici_fsdp_parallelism=-1`."},
      {bf16_moments, "`mu_dtype=bfloat16`"},
      {bf16_state, "`weight_dtype=bfloat16`"},
      {offload_optimizer, "`optimizer_memory_host_offload=true`"},
      {cast_in_loop, ""},
      {store_cast, "`weight_dtype=bfloat16`"},
      {scatter_gradient, ""},
      {keep_sharded,
       "Raise `ici_tensor_parallelism`, which splits weights without gathering them."},
      {match_layout, ""},
      {split_graph, "`scan_layers=true`"},
      {smaller_cache, "Lower `per_device_batch_size` or `max_target_length`{subject}."},
      {cache_8bit, "`quantize_kvcache=true`"},
      {split_physical_axes, "`allow_split_physical_axes=true`"},
  });
  return {"maxtext", "MaxText", table, maxtext_habits, Framework::jax};
}

}  // namespace hbmfit
