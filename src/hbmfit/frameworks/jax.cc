#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/frameworks/attention_kernel.h"
#include "hbmfit/frameworks/framework_info.h"
#include "hbmfit/frameworks/habits.h"
#include "hbmfit/frameworks/jax_mesh_lines.h"

namespace hbmfit {
namespace {

// A hand-written step: FSDP over scanned, checkpointed layers, with Adam in f32.
Choices jax_defaults(Task task, const Circumstances& /*around*/) {
  if (task != Task::train)
    return {{"ici-mesh", "tensor=-1"}, {"dcn-mesh", "data=-1"}, {"seq", "2048"}, {"remat", "none"}};
  return {{"ici-mesh", "fsdp=-1"}, {"dcn-mesh", "data=-1"},   {"seq", "2048"},
          {"param-dtype", "f32"},  {"compute-dtype", "bf16"}, {"remat", "full"}};
}

std::string quoted(const std::vector<std::string>& names) {
  return names.empty() ? "" : "'" + join(names, "', '") + "'";
}

std::string checkpoint_line(const Settings& s) {
  if (s.remat.kind == Remat::Kind::none) return "# no jax.checkpoint around the layer";
  std::vector<std::string> offloaded = s.remat.offloaded;
  offloaded.insert(offloaded.end(), s.offload.begin(), s.offload.end());
  std::string policy;
  if (s.remat.kind == Remat::Kind::dots) policy = "dots_with_no_batch_dims_saveable";
  if (!s.remat.saved.empty())
    policy = fmt::format("save_only_these_names({})", quoted(s.remat.saved));
  if (!offloaded.empty()) {
    policy = fmt::format(
        "save_and_offload_only_these_names(names_which_can_be_saved=[{}], "
        "names_which_can_be_offloaded=[{}], offload_src='device', offload_dst='pinned_host')",
        quoted(s.remat.saved), quoted(offloaded));
  }
  return fmt::format("layer = jax.checkpoint(layer{}{})",
                     policy.empty() ? "" : ", policy=jax.checkpoint_policies." + policy,
                     s.scan ? ", prevent_cse=False" : "");
}

std::string flash_line(const Settings& s) {
  if (s.backend == Backend::tpu)
    return "from jax.experimental.pallas.ops.tpu import splash_attention  # under jax.shard_map";
  if (!has_attention_kernel(s.framework, s.backend, s.device))
    return "# attend with a fused kernel of your own: JAX has none for this device";
  return "out = jax.nn.dot_product_attention(q, k, v, implementation='cudnn')";
}

std::vector<std::string> jax_lines(const Settings& s) {
  std::vector<std::string> lines = jax_mesh_lines(mesh_of(s.mesh), {s.backend, s.slices});
  lines.push_back(fmt::format("batch, seq = {}, {}", s.batch, s.seq));
  lines.push_back(fmt::format("param_dtype, dtype = jnp.{}, jnp.{}", numpy_name(s.param_dtype),
                              numpy_name(s.compute_dtype)));
  if (s.attention.kind == Attention::Kind::flash) {
    lines.push_back(flash_line(s));
  } else if (s.attention.kind == Attention::Kind::blocks) {
    lines.push_back(
        fmt::format("out = jax.lax.map(jax.checkpoint(attend), q_blocks)  # of {} queries",
                    s.attention.queries));
  }
  if (s.task == Task::serve) lines.push_back("cache_dtype = jnp." + numpy_name(s.kv_dtype));
  if (s.task != Task::train) return lines;
  lines.push_back(checkpoint_line(s));
  if (s.loss_block.size > 0) {
    lines.push_back(fmt::format(
        "loss = jax.lax.map(jax.checkpoint(head_and_loss), blocks).mean()  # of {} {}",
        s.loss_block.size, s.loss_block.kind == LossBlock::Kind::vocab ? "words" : "positions"));
  }
  if (s.grad_accum > 1) {
    lines.push_back(
        fmt::format("grads, _ = jax.lax.scan(add_grads, zeros, microbatches)  # {} of {}",
                    s.grad_accum, s.batch / s.grad_accum));
  }
  lines.push_back(fmt::format("optimizer = optax.{}{}(rate{})",
                              s.optimizer == Optimizer::muon ? "contrib." : "",
                              to_string(s.optimizer),
                              has_first_moment(s.optimizer) && s.mu_dtype.bits < s.grad_dtype.bits
                                  ? ", mu_dtype=jnp." + numpy_name(s.mu_dtype)
                                  : ""));
  if (shards_optimizer(s))
    lines.emplace_back("# ZeRO-1: shard each array of opt_state over 'data' too");
  if (s.offloads_optimizer)
    lines.emplace_back("opt_sharding = opt_sharding.with_memory_kind('pinned_host')");
  lines.emplace_back(s.donate ? "step = jax.jit(step, donate_argnums=0)" : "step = jax.jit(step)");
  return lines;
}

const Habits& jax_habits() {
  using enum Optimizer;
  static const Habits habits = {
      .defaults = jax_defaults,
      .spell = jax_lines,
      .tasks = {Task::train, Task::infer, Task::serve},
      .axes = {"data", "fsdp", "tensor", "context", "expert", "pipeline"},
      .optimizers = {adam, adamw, adafactor, sgd, lion, muon},
      .policies = {{"none", Remat::Kind::none}, {"dots", Remat::Kind::dots}, {"full"}},
      .offloads = habits_of(Framework::maxtext).offloads,
      .attentions = {Attention::Kind::flash, Attention::Kind::dense, Attention::Kind::blocks},
      .loss_block = LossBlock::Kind::positions,
      .has_mu_dtype = true,
      .has_zero1 = true,
      .has_zero1_beside_fsdp = true,
      .has_grad_dtype = true,
      .may_keep_arguments = true,
      .restores_beside_fresh_state = true,
  };
  return habits;
}

}  // namespace

// Names as of JAX 0.12 and Optax 0.2.
FrameworkInfo jax_info() {
  using enum Action;
  static constexpr auto table = std::to_array<Spelling>({
      {free_arrays,
       "List them with `jax.live_arrays()`, and `del` old states, results and staged batches."},
      {drop_references,
       "Store `float(loss)` or `jax.device_get(x)`, and compare `jax.live_arrays()` between "
       "steps."},
      {raise_pool, "{subject}"},  // it depends on the release; see pool.h
      {lower_pool,
       "`XLA_PYTHON_CLIENT_PREALLOCATE=false`, or a lower `XLA_PYTHON_CLIENT_MEM_FRACTION`, in "
       "each process on the GPU."},
      {rewrite_program,
       "`step = hbmfit.jax.fit(step)` recomputes and tiles it until it fits, with the same "
       "results."},
      {flash_attention,
       "On a TPU, `jax.experimental.pallas.ops.tpu.splash_attention`; on an NVIDIA GPU, "
       "`jax.nn.dot_product_attention(q, k, v, implementation='cudnn')`."},
      {shard_scores,
       "`jax.lax.with_sharding_constraint` on q, k and v, with mesh axes on batch and heads "
       "(`jax.sharding.reshard` if the axes are Explicit)."},
      {blockwise_loss,
       "`jax.lax.scan` over 16 blocks of positions, with the output layer and the loss inside "
       "`jax.checkpoint`."},
      {remat, "Wrap each layer, or the body of the scan, in `jax.checkpoint` (Flax: `nn.remat`)."},
      {accumulate_gradients,
       "`jax.lax.scan` over {factor} slices of the batch, summing the gradients."},
      {bf16_compute, "Give the layers `dtype=jnp.bfloat16`, and cast the inputs."},
      {donate,
       "`jax.jit(step, donate_argnums=0)`, with the positions of the weights and the optimizer "
       "state."},
      {shard_state,
       "If they are whole now, give each a `NamedSharding(mesh, P('fsdp'))`, and make them under "
       "`jax.jit(init, "
       "out_shardings=...)`."},
      {bf16_moments, "`optax.adamw(..., mu_dtype=jnp.bfloat16)`"},
      {bf16_state,
       "`jax.tree.map(lambda w: w.astype(jnp.bfloat16), params)`, before the optimizer's `init`."},
      {offload_optimizer,
       "Give its sharding `memory_kind='pinned_host'`, and `jax.device_put` it back for the "
       "update."},
      {cast_in_loop,
       "Call `.astype` in the body of the scan; if XLA hoists it, put "
       "`jax.lax.optimization_barrier` on the layer's weights."},
      {store_cast, "`jax.tree.map(lambda w: w.astype(dtype), params)` once, outside `jax.jit`."},
      {scatter_gradient,
       "`jax.lax.with_sharding_constraint(grads, param_shardings)` right after `jax.grad` "
       "(`jax.sharding.reshard` if the mesh's axes are Explicit)."},
      {pass_as_arguments,
       "Make them arguments of the function under `jax.jit`; do not close over them."},
      {match_layout,
       "Compile with `Format(Layout.AUTO)` from `jax.experimental.layout` "
       "(`DeviceLocalLayout.AUTO` before JAX 0.7), and `jax.device_put` the array to "
       "`compiled.input_formats`."},
      {split_array,
       "`jax.lax.map(f, xs, batch_size=len(xs) // {factor})` in place of `vmap` or a broadcast."},
      {shard_array,
       "`jax.lax.with_sharding_constraint` on its longest axis (`jax.sharding.reshard` if the "
       "mesh's axes are Explicit)."},
      {split_graph, "Use `jax.lax.scan` in place of a Python loop under `jax.jit`."},
      {fix_shapes, "Pad batches to one size or a few; `JAX_LOG_COMPILES=1` shows what changes."},
      {split_physical_axes,
       "`mesh_utils.create_device_mesh(shape, allow_split_physical_axes=True)`"},
  });
  return {"jax", "JAX", table, jax_habits};
}

}  // namespace hbmfit
