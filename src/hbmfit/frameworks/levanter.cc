#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/frameworks/attention_kernel.h"
#include "hbmfit/frameworks/framework_info.h"
#include "hbmfit/frameworks/habits.h"

namespace hbmfit {
namespace {

// Today's releases keep a whole state in each slice.
// Where its kernel cannot run, it attends in blocks.
Choices levanter_defaults(Task /*task*/, const Circumstances& around) {
  const bool has_kernel = around.backend != Backend::gpu ||
                          has_attention_kernel(Framework::levanter, around.backend, around.device);
  return {{"ici-mesh", "fsdp=-1"}, {"dcn-mesh", "data=-1"},
          {"batch", "512"},        {"seq", "2048"},
          {"param-dtype", "f32"},  {"optimizer", "adamw"},
          {"remat", "full"},       {"attention", has_kernel ? "flash" : "block=1024"}};
}

Choices earlier_defaults(Task task, const Circumstances& around) {
  Choices choices = levanter_defaults(task, around);
  choices["dcn-mesh"] = "fsdp=-1";
  return choices;
}

std::string levanter_attention_line(const Settings& s) {
  if (s.attention.kind == Attention::Kind::blocks) {
    return fmt::format("--model.attn_backend jax_flash --model.flash_attention_block_size {}",
                       s.attention.queries);
  }
  if (s.attention.kind == Attention::Kind::dense) return "--model.attn_backend vanilla";
  if (s.backend != Backend::gpu) return "--model.attn_backend splash";
  return has_attention_kernel(s.framework, s.backend, s.device) ? "--model.attn_backend nvte"
                                                                : "--model.attn_backend jax_flash";
}

// Its `data` axis is the one that shards the state, and its `replica` axes do not.
std::vector<std::string> mesh_lines(const Settings& s) {
  const Parallelism across = across_slices(s);
  const std::int64_t tensor = s.mesh.tensor;
  std::vector<std::string> lines = {
      fmt::format("--trainer.mesh.axes '{{data: {}, replica: {}, model: {}}}'",
                  s.mesh.fsdp / across.fsdp, s.mesh.data / across.data, tensor)};
  // Without this, the model axis splits no query, key or value of a Llama.
  if (tensor > 1 && !contains(s.whole_axes, "k"))
    lines.emplace_back("--trainer.mesh.shared_mapping '{kv_head: model}'");
  const bool is_mixed = across.data > 1 && across.fsdp > 1;
  if (is_mixed) {
    lines.push_back(fmt::format(
        "--trainer.mesh.dcn_axes '{{replica_dcn: {}, data_dcn: {}}}' "
        "--trainer.mesh.compute_mapping '{{batch: [replica_dcn, data_dcn, replica, data]}}'",
        across.data, across.fsdp));
  }
  if (across.fsdp > 1 || is_stated(s, "trainer.mesh.param_mapping.embed")) {
    lines.push_back(fmt::format("--trainer.mesh.param_mapping '{{embed: {}}}'",
                                is_mixed          ? "[data_dcn, data]"
                                : across.fsdp > 1 ? "[replica_dcn, data]"
                                                  : "data"));
  }
  return lines;
}

std::vector<std::string> earlier_mesh_lines(const Settings& s) {
  const Parallelism across = across_slices(s);
  const bool splits_all = s.mesh.tensor > 1 && !contains(s.whole_axes, "k");
  std::vector<std::string> lines = {fmt::format(
      "--trainer.model_axis_size {}{}", s.mesh.tensor,
      splits_all ? fmt::format(" --trainer.tensor_parallel_axes '[mlp,heads,kv_head{}]'",
                               contains(s.whole_axes, "v") ? "" : ",vocab")
                 : "")};
  for (const auto& [key, size] :
       {std::pair("trainer.replica_ici_axis_size", s.mesh.data / across.data),
        {"trainer.replica_dcn_axis_size", across.data}}) {
    if (size > 1 || is_stated(s, key)) lines.push_back(fmt::format("--{} {}", key, size));
  }
  return lines;
}

// Today's releases refuse to train on more than `max_seq_len`, which rotary positions leave free.
std::string length_line(const Settings& s) {
  if (s.is_earlier_release) return fmt::format("--model.seq_len {}", s.seq);
  return fmt::format("--train_seq_len {}{}", s.seq,
                     s.seq <= s.stated_seq ? "" : fmt::format(" --model.max_seq_len {}", s.seq));
}

std::vector<std::string> levanter_lines(const Settings& s) {
  std::vector<std::string> lines = s.is_earlier_release ? earlier_mesh_lines(s) : mesh_lines(s);
  lines.insert(lines.end(), {fmt::format("--trainer.train_batch_size {}", s.batch),
                             fmt::format("--trainer.per_device_parallelism {}",
                                         s.batch / s.grad_accum / batch_ways(s.mesh)),
                             length_line(s),
                             fmt::format("--trainer.mp p={},c={}", numpy_name(s.param_dtype),
                                         numpy_name(s.compute_dtype)),
                             levanter_attention_line(s),
                             fmt::format("--model.gradient_checkpointing {}",
                                         !s.offload.empty()                    ? "offload"
                                         : s.remat.kind == Remat::Kind::none   ? "false"
                                         : s.remat.kind == Remat::Kind::nested ? "nested"
                                                                               : "true")});
  const auto add_if = [&](bool differs, const std::string& line) {
    if (differs) lines.push_back(line);
  };
  const bool has_blocks = s.loss_block.kind == LossBlock::Kind::vocab;
  add_if(has_blocks || is_stated(s, "model.cross_entropy_block_size"),
         "--model.cross_entropy_block_size " +
             (has_blocks ? std::to_string(s.loss_block.size) : "null"));
  add_if(s.eval_batch > 0, fmt::format("--trainer.per_device_eval_parallelism {}", s.eval_batch));
  add_if(!s.scan, "--model.scan_layers false");
  add_if(s.optimizer > Optimizer::adamw,
         fmt::format("--optimizer.type {}", to_string(s.optimizer)));
  add_if(s.lora > 0,
         fmt::format("{} {}", s.is_earlier_release ? "--lora.r" : "--adapter.type lora --adapter.r",
                     s.lora));
  return lines;
}

const Habits& earlier_levanter_habits();

// From trainer.py, utils/mesh.py, models/, layers/, kernels/ and optim/ of marin-levanter 0.2.227.
const Habits& levanter_habits() {
  using enum Optimizer;
  static const Habits habits = {
      .earlier = earlier_levanter_habits,
      .renamed_by_jax = {0, 8, 0},
      .defaults = levanter_defaults,
      .spell = levanter_lines,
      .tasks = {Task::train, Task::infer},
      .axes = {"data", "fsdp", "tensor"},
      .optimizers = {adam, adamw, lion, muon},
      .policies = {{"none", Remat::Kind::none}, {"full"}, {"nested", Remat::Kind::nested}},
      .offloads = {"decoder_layer_input"},
      .attentions = {Attention::Kind::flash, Attention::Kind::dense, Attention::Kind::blocks},
      .weight_types = {},
      .whole_axes = "v",
      .plain_attention = PlainAttention::tiled,
      .fuses_loss = true,
      .takes_hosts_for_slices = true,
      .casts_up_front = true,
      .stores_frozen_as_used = true,
  };
  return habits;
}

// The same files of September 2025, before it moved into Marin's repository.
const Habits& earlier_levanter_habits() {
  static const Habits habits = [] {
    Habits made = levanter_habits();
    made.defaults = earlier_defaults;
    made.loss_block = LossBlock::Kind::vocab;
    made.fuses_loss = false;
    return made;
  }();
  return habits;
}

}  // namespace

// Flags of marin-levanter 0.2.227, and those of September 2025 that it has renamed.
FrameworkInfo levanter_info() {
  using enum Action;
  static constexpr auto table = std::to_array<Spelling>({
      {flash_attention, "`--model.attn_backend splash` (on a GPU, `nvte`)"},
      {shard_scores,
       "`--trainer.mesh.axes '{{model: {factor}}}' --trainer.mesh.shared_mapping "
       "'{{kv_head: model}}'`"},
      {blockwise_loss, ""},
      // Only an earlier release makes the logits whole.
      {vocabulary_blocks,
       "`--model.cross_entropy_block_size 8192`: one block of the logits, and of the layer, at a "
       "time."},
      {remat, "`--model.gradient_checkpointing true`, if you turned it off."},
      {accumulate_gradients,
       "Set `--trainer.per_device_parallelism` to 1/{factor} of each device's batch."},
      {smaller_batch, "Divide `--trainer.train_batch_size` by {factor}."},
      {shorter_sequence, "Divide `--train_seq_len` by {factor}."},
      {bf16_compute, "`--trainer.mp p=f32,c=bfloat16`"},
      {donate, ""},       // always done
      {shard_state, ""},  // the default
      {more_devices,
       "Run on the larger slice. On several slices or GPU hosts, add "
       "`--trainer.mesh.param_mapping '{{embed: [replica_dcn, data]}}'`."},
      {bf16_moments, ""},
      {bf16_state, "`--trainer.mp p=bfloat16,c=bfloat16`"},
      {offload_optimizer, ""},
      {cast_in_loop, ""},
      {store_cast, "`--trainer.mp p=bfloat16,c=bfloat16`"},
      {scatter_gradient, ""},
      {keep_sharded,
       "`--trainer.mesh.axes '{{model: 2}}'`, with that axis in `trainer.mesh.shared_mapping`."},
      {match_layout, ""},
      {split_graph, "`--model.scan_layers true`"},
      {split_physical_axes, ""},
  });
  static constexpr auto earlier = std::to_array<Spelling>({
      {shard_scores,
       "`--trainer.model_axis_size {factor}`, with `heads` in `--trainer.tensor_parallel_axes`."},
      {shorter_sequence, "Divide `--model.seq_len` by {factor}."},
      {more_devices,
       "Run the same command on the larger slice: Levanter shards the state over every device."},
      {keep_sharded,
       "`--trainer.model_axis_size 2`, with that axis in `--trainer.tensor_parallel_axes`."},
  });
  return {"levanter", "Levanter", table, levanter_habits, Framework::jax, earlier};
}

}  // namespace hbmfit
