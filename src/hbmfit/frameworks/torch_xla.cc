#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/frameworks/framework_info.h"
#include "hbmfit/frameworks/habits.h"

namespace hbmfit {
namespace {

// A Transformers model under FSDPv2, with nothing turned on.
Choices torch_xla_defaults(Task task, const Circumstances& /*around*/) {
  Choices choices = {{"ici-mesh", "fsdp=-1"}, {"dcn-mesh", "data=-1"}, {"seq", "2048"},
                     {"optimizer", "adamw"},  {"remat", "none"},       {"scan", "false"}};
  if (task == Task::train) choices["param-dtype"] = "f32";
  return choices;
}

std::vector<std::string> torch_xla_lines(const Settings& s) {
  std::vector<std::string> sizes = {std::to_string(s.mesh.fsdp)};
  std::vector<std::string> names = {"fsdp"};  // which FSDPv2 insists on
  for (const MeshAxis& axis : mesh_axes) {
    if (s.mesh.*axis.size == 1 || axis.name == "fsdp") continue;
    const bool is_outer = axis.name == "data" || axis.name == "pipeline";
    sizes.insert(is_outer ? sizes.begin() : sizes.end(), std::to_string(s.mesh.*axis.size));
    names.emplace(is_outer ? names.begin() : names.end(), axis.name);
  }
  const bool checkpoints = s.task == Task::train && s.remat.kind != Remat::Kind::none;
  std::vector<std::string> lines = {
      fmt::format("xr.use_spmd(); mesh = xs.Mesh(np.arange({}), ({},), ('{}',))",
                  device_count(s.mesh), join(sizes, ", "), join(names, "', '"))};
  if (s.param_dtype.bits == 16)
    lines.push_back(fmt::format("model = model.to(torch.{})", numpy_name(s.param_dtype)));
  if (s.mesh.tensor > 1) {
    lines.emplace_back(
        "xs.mark_sharding(w, mesh, ('tensor', 'fsdp'))  # q, k, v and up; ('fsdp', 'tensor') for o "
        "and down");
    lines.emplace_back(
        "xs.mark_sharding(x, mesh, ('fsdp', None, 'tensor'))  # each layer's output");
  }
  lines.push_back(fmt::format(
      "model = FSDPv2(model, mesh=mesh, auto_wrap_policy=partial(transformer_auto_wrap_policy, "
      "transformer_layer_cls={{Layer}}){}{})",
      checkpoints ? ", auto_wrapper_callable=lambda m, **k: FSDPv2(checkpoint_module(m), **k)" : "",
      s.mesh.data > 1 ? ", extra_data_axis='data'" : ""));
  lines.emplace_back("# add shard_output=... if the model returns neither a tensor nor a tuple");
  const bool is_fused = s.attention.kind == Attention::Kind::flash;
  if (is_fused && s.backend == Backend::gpu) {
    lines.emplace_back("# attend with a fused kernel of your own: PyTorch/XLA's is for TPUs");
  } else if (is_fused) {
    lines.push_back(fmt::format(
        "out = torch_xla.experimental.custom_kernel.flash_attention(q, k, v, "
        "causal=is_causal, sm_scale=head_dim**-0.5, "
        "mesh=mesh, partition_spec=({}, {}, None, None))",
        s.mesh.data > 1 ? "('data', 'fsdp')" : "'fsdp'", s.mesh.tensor > 1 ? "'tensor'" : "None"));
  }
  if (s.compute_dtype != s.param_dtype && !is_quantised(s))
    lines.push_back(fmt::format("with torch.autocast('xla', dtype=torch.{}): ...",
                                numpy_name(s.compute_dtype)));
  lines.push_back(fmt::format(
      "batch_size, seq_len = {}, {}  # over all devices{}", s.batch / s.grad_accum, s.seq,
      s.grad_accum > 1 ? fmt::format("; step after {} of them", s.grad_accum) : ""));
  if (s.task == Task::train && s.optimizer == Optimizer::adafactor)
    lines.emplace_back("optimizer = torch.optim.Adafactor(model.parameters())");
  return lines;
}

// From experimental/spmd_fully_sharded_data_parallel.py and custom_kernel.py, release 2.9.
const Habits& torch_xla_habits() {
  using enum Optimizer;
  static const Habits habits = {
      .defaults = torch_xla_defaults,
      .spell = torch_xla_lines,
      .tasks = {Task::train, Task::infer, Task::serve},
      .axes = {"data", "fsdp", "tensor"},
      .optimizers = {adam, adamw, adafactor, sgd, muon},
      .policies = {{"none", Remat::Kind::none}, {"full"}},
      .attentions = {Attention::Kind::flash, Attention::Kind::dense},
      .cache_type = "",
      .shards_largest_dimension = true,
      .splits_residual_stream = true,
      .finishes_each_layer = true,
      .repeats_kv_heads = true,
      .applies_dropout = true,
      .loads_whole_on_host = true,
  };
  return habits;
}

}  // namespace

// Names as of PyTorch/XLA 2.9.
FrameworkInfo torch_xla_info() {
  using enum Action;
  static constexpr auto table = std::to_array<Spelling>({
      {free_arrays,
       "`del` the tensors that are left over, and run inference under `torch.no_grad()`."},
      {drop_references,
       "Store `loss.item()` from an `xm.add_step_closure`, and call `torch_xla.sync()` in every "
       "step."},
      {raise_pool, ""},  // only its CUDA device had a pool, and that is gone
      {lower_pool, ""},
      {rewrite_program,
       "`hbmfit.torch_xla.fit(model)` changes the model in place, to need less with the same "
       "results."},
      {flash_attention,
       "`torch_xla.experimental.custom_kernel.flash_attention(q, k, v, causal=is_causal, "
       "sm_scale=head_dim**-0.5)` "
       "in place of `scaled_dot_product_attention`."},
      {shard_scores,
       "`xs.mark_sharding(q, mesh, ('data', 'model', None, None))`, and the same for k and v."},
      {remat, "Wrap each layer in `torch_xla.distributed.fsdp.checkpoint_module`."},
      {accumulate_gradients,
       "Call `backward()` and `torch_xla.sync()` on each of {factor} parts of the batch, then "
       "step."},
      {bf16_compute,
       "`model.to(torch.bfloat16)`, or `torch.autocast('xla')` (older releases: "
       "`XLA_USE_BF16=1`)."},
      {donate, ""},  // automatic
      {shard_state, "`xr.use_spmd()`, and wrap the model in `SpmdFullyShardedDataParallel`."},
      {bf16_moments, ""},
      {bf16_state, "`model.to(torch.bfloat16)`, before the optimizer is made."},
      {store_cast, "`model.to(torch.bfloat16)` once, in place of autocast."},
      {scatter_gradient,
       "`xs.mark_sharding(p.grad, mesh, spec)` with the weight's spec, after `backward()`."},
      {shard_array, "`xs.mark_sharding` on its longest axis."},
      {split_graph,
       "Call `torch_xla.sync()` (formerly `xm.mark_step()`) in each pass of the loop."},
      {avoid_fallback,
       "Replace {subject}, or compute it before the step; `PT_XLA_DEBUG=1` lists every such "
       "operation."},
      {fix_shapes,
       "Pad batches to one size or a few, with `drop_last=True`; `PT_XLA_DEBUG=1` shows each "
       "compilation's cause."},
  });
  return {"torch-xla", "PyTorch/XLA", table, torch_xla_habits};
}

}  // namespace hbmfit
