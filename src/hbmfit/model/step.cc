#include "hbmfit/model/step.h"

#include <algorithm>

#include "hbmfit/base/text.h"
#include "hbmfit/model/framework_parts.h"
#include "hbmfit/model/trace/differentiate.h"
#include "hbmfit/model/trace/lower.h"

namespace hbmfit {
namespace {

using model::Net;
using trace::call_kernel;
using trace::Op;
using trace::Trace;
using trace::Value;
using trace::Values;

// Each of the checkpoint's arrays, with nothing known of how they are used.
Value opaque(Net& net) {
  const Settings& settings = net.settings;
  Value total = constant(net.trace, 0, trace::f32);
  for (const StoredWeight& weight : net.model.inventory.weights) {
    const trace::Dims& dims = weight.shape.dims;
    const bool is_number = is_floating(weight.shape.type) && weight.shape.type.bits > 8;
    const bool stays_wide = is_quantised(settings) && dims.size() < 2;
    trace::Spec spec(dims.size());
    if (!dims.empty()) {
      spec[std::ranges::max_element(dims) - dims.begin()] =
          net.mesh_bits({"fsdp", "expert", "context", "tensor"});
    }
    const Value stored = net.stored(
        weight.name, is_number && !stays_wide ? settings.param_dtype : weight.shape.type, "", dims,
        spec, is_number && settings.lora == 0 ? Net::Use::trained : Net::Use::frozen);
    if (stored.node().is_active) total = total + sum(cast(stored * stored, trace::f32));
  }
  return total;
}

Value forward(Net& net) {
  switch (net.model.family) {
    case Family::decoder:
      return decoder(net);
    case Family::encoder:
      return encoder(net);
    case Family::encoder_decoder:
      return encoder_decoder(net);
    case Family::diffusion:
      return diffusion_transformer(net);
    case Family::unknown:
      break;
  }
  return opaque(net);
}

// What the fullest stage of a pipeline holds, with the heads that the framework adds.
Architecture as_run(Architecture model, const Settings& settings) {
  if (settings.mesh.pipeline > 1) model = stage_of(std::move(model), settings.mesh.pipeline);
  if (habits_of(settings.framework).replicates_kv_heads)
    model = with_kv_heads(std::move(model), settings.mesh.tensor);
  return model;
}

// The passes that one stage of a pipeline makes through its layers: one for each microbatch, and
// those in which it idles while the pipeline fills, whose residuals are kept too. A circular
// pipeline moves on after each layer, so it fills in about one pass.
std::int64_t pipeline_passes(const Architecture& stage, const Settings& settings) {
  const std::int64_t repeats =
      settings.framework == Framework::maxtext && stage.layers > 0 ? stage.layers : 1;
  return pipeline_microbatches(settings) + (settings.mesh.pipeline - 1) / repeats;
}

// Gives the count of parameters. In a pipeline, every microbatch goes forward before any goes back.
std::int64_t write_training(Trace& trace, const Architecture& model, const Settings& settings) {
  const bool accumulates = settings.grad_accum > 1;
  const Id loop = accumulates ? open_loop(trace, settings.grad_accum) : no_id;
  Settings sliced = settings;
  if (settings.mesh.pipeline > 1) {
    sliced.grad_accum = pipeline_passes(model, settings);
    sliced.batch =
        settings.batch / settings.grad_accum / pipeline_microbatches(settings) * sliced.grad_accum;
  }
  Net net(trace, model, sliced);
  trace.pass = trace::Pass::forward;
  const Id passes = settings.mesh.pipeline > 1 ? open_loop(trace, sliced.grad_accum) : no_id;
  net.accumulate_in(passes != no_id ? passes : loop);
  Value loss = forward(net);
  if (passes != no_id) {
    close_loop(trace, passes);
    loss = mean(add_output(passes, loss));
  }
  trace.pass = trace::Pass::plain;
  Values weights;
  for (const trace::Trained& each : net.trained()) weights.push_back(each.weight);
  Values results = differentiate(loss, weights);
  // Under ZeRO-1 the gradients stay whole, in the type of the weights that the microbatches read.
  const auto kept = [&](std::size_t i, Value gradient) {
    if (!shards_optimizer(settings) || i == weights.size()) return gradient;
    if (model::casts_up_front(settings)) gradient = cast(gradient, settings.compute_dtype);
    return place(gradient, weights[i].node().numbers);
  };
  for (std::size_t i = 0; i < weights.size(); ++i) results[i] = kept(i, results[i]);
  results.push_back(loss);
  if (accumulates) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      Value& result = results[i];
      const Value first = [&] {
        const trace::Setting outside(trace.block, 0);
        return zeros(trace, result.type(), result.dims());
      }();
      const Value total = add_carry(loop, first);
      set_next(total, kept(i, total + result));
      result = total;
    }
    close_loop(trace, loop);
    for (std::size_t i = 0; i < results.size(); ++i) results[i] = kept(i, last_value(results[i]));
  }
  const Value total = results.back();
  results.pop_back();
  if (!results.empty()) update(net.trained(), results, settings);
  trace.outputs.push_back({total.id});
  return net.parameters();
}

Trace traced(const Architecture& whole, const Settings& settings) {
  Parallelism stage = settings.mesh;
  stage.pipeline = 1;
  Trace trace{.name = settings.task == Task::train ? "train_step" : "step", .mesh = mesh_of(stage)};
  trace.donates = settings.donate;
  Architecture model = as_run(whole, settings);
  if (settings.task == Task::train) {
    model.is_tied = whole.is_tied;  // one program serves all the stages, so each has both ends
    write_training(trace, model, settings);
  } else {
    Net net(trace, model, settings);
    const Value result = forward(net);
    trace.outputs.push_back({result.id});
  }
  return trace;
}

Role role_of(const trace::Node& node) {
  return node.statement ? node.statement->role : Role::activations;
}

Bytes bytes_of(const trace::Node& node, const trace::Dims& dims) {
  return {ceil_divide(checked_multiply(product(dims), node.type.bits), 8)};
}

Bytes device_bytes(const Trace& trace, const trace::Node& parameter) {
  trace::Dims dims = parameter.dims;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    for (std::size_t axis = 0; axis < trace.mesh.sizes.size(); ++axis) {
      if ((parameter.numbers[i] >> axis & 1) != 0)
        dims[i] = ceil_divide(dims[i], trace.mesh.sizes[axis]);
    }
  }
  return bytes_of(parameter, dims);
}

double flops_of(const Trace& trace, const trace::Node& node) {
  if (node.op == Op::kernel) return trace.kernels[node.detail].flops;
  if (node.op != Op::dot) return 0;
  const std::vector<std::string_view> axes = split(node.text, ',');
  auto flops = 2 * static_cast<double>(product(node.dims));
  for (std::size_t i = 0; i < axes[0].size(); ++i) {
    if (!contains(axes[2], axes[0].substr(i, 1)))
      flops *= static_cast<double>(trace.nodes[node.operands[0]].dims[i]);
  }
  return flops;
}

StepSizes sizes_in(const Trace& trace, std::int64_t microbatches) {
  const std::vector<bool> live = live_nodes(trace);
  std::vector<double> passes(trace.blocks.size(), 1);
  for (const trace::Loop& loop : trace.loops)  // an outer loop is opened first
    passes[loop.body] = passes[trace.blocks[loop.body].parent] * static_cast<double>(loop.trips);
  StepSizes sizes;
  std::vector<Bytes> stacked(trace.loops.size());
  for (Id id = 0; id < std::ssize(trace.nodes); ++id) {
    const trace::Node& node = trace.nodes[id];
    if (node.op == Op::parameter && !node.on_host) {
      const Bytes bytes = device_bytes(trace, node);
      sizes.arguments += bytes;
      if (role_of(node) == Role::kv_cache) sizes.cache += bytes;
      if (role_of(node) == Role::optimizer_state) sizes.optimizer_state += bytes;
      if (role_of(node) != Role::weights) continue;
      sizes.weights += bytes;
      sizes.whole_weights += bytes_of(node, node.dims);
    } else if (live[id] && node.op == Op::stacked) {
      const Id slice = trace.loops[node.detail].outputs[node.numbers[0]].slice;
      if (trace.nodes[slice].op != Op::to_host) stacked[node.detail] += bytes_of(node, node.dims);
    } else if (live[id]) {
      sizes.flops += flops_of(trace, node) * passes[block_of(trace, id)];
    }
  }
  for (std::size_t i = 0; i < stacked.size(); ++i) {
    if (!trace.loops[i].is_reversed &&
        passes[trace.blocks[trace.loops[i].body].parent] <= static_cast<double>(microbatches))
      sizes.stacks += stacked[i] / product(trace.mesh.sizes);
  }
  return sizes;
}

}  // namespace

std::string_view to_string(Family family) {
  constexpr std::array<std::string_view, 5> names = {"decoder", "encoder", "encoder-decoder",
                                                     "diffusion", "unknown"};
  return names.at(static_cast<std::size_t>(family));
}

bool has_many_layers(const Architecture& model, const Settings& settings) {
  constexpr std::int64_t few_layers = 24;
  return settings.task == Task::train && model.layers > few_layers;
}

Step step_of(const Architecture& model, const Settings& settings) {
  // Barriers order checkpointed layers as a loop would, unless it has casts that a compiler could
  // hoist.
  Settings looped = settings;
  looped.scan =
      settings.scan ||
      (habits_of(settings.framework).finishes_each_layer && settings.param_dtype.bits <= 16 &&
       settings.remat.kind == Remat::Kind::names && has_many_layers(model, settings));
  const Trace trace = traced(model, looped);
  Step step{lowered(trace), sizes_in(trace, settings.grad_accum)};
  step.graph.signature.is_training = settings.task == Task::train;
  return step;
}

StepSizes sizes_of(const Architecture& model, const Settings& settings) {
  return sizes_in(traced(model, settings), settings.grad_accum);
}

compiler::Graph initialisation_of(const Architecture& model, const Settings& settings) {
  Settings plain = settings;
  plain.remat = {"none", Remat::Kind::none};
  const Trace step = traced(model, plain);
  Trace trace{.name = "init", .mesh = step.mesh};
  const Value key = parameter(trace, "key", {Role::inputs}, trace::s32, {});
  for (const trace::Node& node : step.nodes) {
    if (!is_state(role_of(node)) || node.on_host) continue;
    // The key makes each array a value of its own.
    Value value = broadcast(key + static_cast<double>(trace.outputs.size()), node.dims, {});
    if (role_of(node) == Role::weights && !node.dims.empty()) {
      const std::string axes = std::string("abcdefgh").substr(0, node.dims.size());
      value = call_kernel({"random_bits", {axes}, {axes}}, {place(value, node.numbers)},
                          {{trace::s32, node.dims}})[0];
    }
    trace.outputs.push_back({place(cast(value, node.type), node.numbers).id});
  }
  return lowered(trace);
}

std::int64_t parameter_count(const Architecture& model) {
  if (model.family == Family::unknown) return element_count(model.inventory);
  Trace trace{.mesh = mesh_of({})};
  const Settings settings;
  Net net(trace, model, settings);
  forward(net);
  return net.parameters();
}

}  // namespace hbmfit
