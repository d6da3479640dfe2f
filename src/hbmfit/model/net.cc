#include "hbmfit/model/net.h"

#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/model/framework_parts.h"

namespace hbmfit::model {
namespace {

using trace::Setting;
using trace::Spec;

// Four-bit weights have a scale for each group of inputs, as GPTQ's and AWQ's do by default.
constexpr std::int64_t usual_group = 128;

bool has(std::string_view axes, char axis) { return axes.find(axis) != std::string_view::npos; }

bool is_tensor_parallel(const Settings& settings, char axis) {
  return has("hkfv", axis) && !has(settings.whole_axes, axis);
}

// Gives each dimension those of the mesh axes that it wants which are free and divide it.
Spec assigned(const Mesh& mesh, const Spec& wanted, const Dims& dims, bool may_pad) {
  Spec spec(dims.size());
  std::int64_t used = 0;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    std::int64_t left = dims[i];
    for (std::size_t axis = 0; axis < mesh.sizes.size(); ++axis) {
      const std::int64_t bit = std::int64_t{1} << axis;
      if ((wanted[i] & bit & ~used) == 0 || (!may_pad && left % mesh.sizes[axis] != 0)) continue;
      left /= mesh.sizes[axis];
      spec[i] |= bit;
      used |= bit;
    }
  }
  return spec;
}

// With an input kept for each group and for each layer of one group, this keeps fewest.
std::int64_t best_group(std::int64_t layers) {
  std::int64_t best = 1;
  for (std::int64_t size = 1; size * size <= layers; ++size)
    best = layers % size == 0 ? size : best;
  return best;
}

}  // namespace

bool casts_up_front(const Settings& settings) {
  return habits_of(settings).casts_up_front ||
         (settings.framework == Framework::maxtext && shards_optimizer(settings) &&
          settings.grad_accum > 1);
}

Statement stated(Role role, std::string_view axes) {
  static const std::map<char, std::string_view> names = {
      {'b', axis::batch},  {'t', axis::position}, {'v', axis::vocab},
      {'l', axis::layers}, {'d', "hidden"},       {'h', "heads"},
      {'k', "heads"},      {'f', "mlp"},          {'e', "experts"}};
  Statement statement{role};
  for (const char letter : axes)
    statement.axes.push_back(names.contains(letter) ? names.at(letter) : "");
  return statement;
}

Net::Net(trace::Trace& into, const Architecture& architecture, const Settings& chosen)
    : trace(into),
      model(architecture),
      settings(chosen),
      habits(habits_of(chosen)),
      step_block_(into.block) {}

std::int64_t Net::mesh_bits(std::initializer_list<std::string_view> axes) const {
  std::int64_t bits = 0;
  for (std::size_t i = 0; i < trace.mesh.names.size(); ++i) {
    if (trace.mesh.sizes[i] > 1 && std::ranges::count(axes, trace.mesh.names[i]) > 0)
      bits |= std::int64_t{1} << i;
  }
  return bits;
}

Spec Net::activation_spec(std::string_view axes, const Dims& dims) const {
  Spec wanted;
  for (const char axis : axes) {
    const bool is_split =
        is_tensor_parallel(settings, axis) || (axis == 'd' && habits.splits_residual_stream);
    wanted.push_back(axis == 'b'   ? mesh_bits({"data", "fsdp", "expert"})
                     : axis == 't' ? mesh_bits({"context"})
                     : is_split    ? mesh_bits({"tensor"})
                                   : 0);
  }
  return assigned(trace.mesh, wanted, dims, false);
}

Spec Net::weight_spec(std::string_view axes, const Dims& dims) const {
  Spec wanted;
  for (const char axis : axes)
    wanted.push_back(is_tensor_parallel(settings, axis) ? mesh_bits({"tensor"})
                     : axis == 'e'                      ? mesh_bits({"expert"})
                                                        : 0);
  // Weights are stored across every axis that splits the tokens, but for the data axis.
  const std::int64_t storage = mesh_bits({"fsdp", "expert", "context"});
  if (habits.shards_largest_dimension && settings.mesh.tensor == 1 && !dims.empty()) {
    const std::size_t largest = std::ranges::max_element(dims) - dims.begin();
    wanted[largest] |= storage;
    return assigned(trace.mesh, wanted, dims, true);
  }
  const std::size_t at = has(axes, 'd') ? axes.find('d') : axes.find('r');
  if (at != std::string_view::npos && dims.size() > 1) wanted[at] |= storage;
  return assigned(trace.mesh, wanted, dims, false);
}

Value Net::place(Value x, std::string_view axes) const {
  return trace::place(x, activation_spec(axes, x.dims()));
}

Value Net::input(std::string_view name, ElementType type, std::string_view axes, Dims dims) {
  const std::int64_t steps = settings.grad_accum;
  const std::int64_t microbatch = round_up(settings.batch / steps, batch_ways(settings.mesh));
  dims.insert(dims.begin(), microbatch * steps);
  const Value whole = parameter(trace, fmt::format("batch['{}']", name), stated(Role::inputs, axes),
                                type, dims, activation_spec(axes, dims));
  if (microbatches_ == no_id) return whole;
  const Setting outside(trace.block, 0);
  dims[0] = steps;
  dims.insert(dims.begin(), microbatch);
  const std::string rest(axes.substr(1));
  return add_input(microbatches_, transpose(reshape(whole, dims), "bn" + rest, "nb" + rest));
}

Value Net::stored(std::string_view name, ElementType type, std::string_view axes, Dims dims,
                  Spec spec, Use use) {
  const std::string path = fmt::format("{}['{}']", path_, name);
  if (const auto known = known_.find(path); known != known_.end()) return known->second;
  Dims grouped;
  for (const Id loop : loops_) grouped.push_back(trace.loops[loop].trips);
  const std::int64_t layers = product(grouped);
  grouped.insert(grouped.end(), dims.begin(), dims.end());
  Statement statement = stated(Role::weights, axes);
  statement.axes.resize(dims.size());
  // The transposed copies are not modelled on a TPU, whose compiler chooses its arguments' layouts.
  // A pipeline has its layers first, and a cast before the loop transposes as it goes.
  const bool is_second = habits.stacks_layers_second && settings.backend == Backend::gpu &&
                         is_training() && !dims.empty() && settings.mesh.pipeline == 1 &&
                         !casts_up_front(settings);
  std::optional<std::size_t> layer_axis;
  if (!loops_.empty()) {
    const int at = is_second ? 1 : 0;
    layer_axis = at;
    spec.resize(dims.size());
    statement.axes.insert(statement.axes.begin() + at, axis::layers);
    dims.insert(dims.begin() + at, layers);
    spec.insert(spec.begin() + at, 0);
  }
  Value value =
      parameter(trace, path, std::move(statement), type, std::move(dims), std::move(spec));
  if (use != Use::frozen && is_training()) {
    trace.nodes[value.id].is_active = true;
    trained_.push_back({value, use == Use::trained_matrix, layer_axis});
  }
  {
    const Setting outside(trace.block, step_block_);
    const Setting unscoped(trace.scope, 0);
    if (casts_up_front(settings) && type.bits > 8) value = cast(value, settings.compute_dtype);
    value = reshape(moved_first(value, layer_axis.value_or(0)), std::move(grouped));
  }
  for (const Id loop : loops_) value = add_input(loop, value);
  return known_[path] = value;
}

Value Net::counted(std::string_view name, ElementType type, std::string_view axes, const Dims& dims,
                   bool is_matrix) {
  const std::size_t before = known_.size();
  const Use use = settings.lora > 0 ? Use::frozen : is_matrix ? Use::trained_matrix : Use::trained;
  const Value value = stored(name, type, axes, dims, weight_spec(axes, dims), use);
  std::int64_t count = known_.size() > before ? product(dims) : 0;
  for (const Id loop : loops_) count = checked_multiply(count, trace.loops[loop].trips);
  parameters_ = checked_add(parameters_, count);
  return cast(value, settings.compute_dtype);
}

Value Net::weight(std::string_view name, std::string_view axes, const Dims& dims) {
  return counted(name, is_quantised(settings) ? settings.compute_dtype : weights_dtype(settings),
                 axes, dims, false);
}

Value Net::matrix(std::string_view name, std::string_view axes, const Dims& dims) {
  if (!is_quantised(settings)) return counted(name, weights_dtype(settings), axes, dims, true);
  Quantisation scheme{settings.param_dtype, settings.param_dtype.bits < 8 ? usual_group : 0,
                      settings.compute_dtype};
  if (model.quantisation && settings.param_dtype == model.stored_dtype) {
    const auto& own = (current != nullptr ? *current : model.plan.back()).stored;
    const auto found = own.find(name);
    scheme = found != own.end() ? found->second : *model.quantisation;
  }
  if (scheme.type.bits > 8) return counted(name, settings.compute_dtype, axes, dims, true);
  Value values = counted(name, scheme.type, axes, dims, true);
  // Of the dimensions that may be summed over, the first that holds whole groups.
  const auto holds_groups = [&](std::int64_t size) {
    return scheme.group > 0 && size % scheme.group == 0;
  };
  std::size_t along = axes[0] == 'e' || axes[0] == 'h' ? 1 : 0;
  while (scheme.group > 0 && along + 2 < dims.size() && !holds_groups(dims[along])) ++along;
  const bool has_groups = holds_groups(dims[along]);
  Dims scales = dims;
  scales[along] = has_groups ? dims[along] / scheme.group : 1;
  // Each device keeps the scales of its own shard, even if a group straddles two.
  Spec spec = weight_spec(axes, dims);
  if (!has_groups) spec[along] = 0;
  const auto for_each_group = [&](const char* suffix, ElementType type) {
    const Value each = cast(stored(std::string(name) + suffix, type, "", scales, spec, Use::frozen),
                            settings.compute_dtype);
    if (!has_groups) return each;
    Dims spread = scales;
    spread.insert(spread.begin() + static_cast<std::ptrdiff_t>(along) + 1, scheme.group);
    return reshape(broadcast_to(expand(each, static_cast<std::int64_t>(along) + 1), spread), dims);
  };
  if (scheme.has_offsets) values = values - for_each_group("_offset", scheme.type);
  return values * for_each_group("_scale", scheme.scale);
}

Value Net::dense(std::string_view name, std::string_view axes, Value x, const Dims& sizes,
                 bool has_bias) {
  const std::string_view from = axes.substr(0, axes.find(','));
  const std::string_view own = axes.substr(from.size() + 1, axes.find("->") - from.size() - 1);
  Dims dims;
  for (std::size_t next = 0; const char axis : own)
    dims.push_back(has(from, axis) ? x.dim(from.find(axis)) : sizes[next++]);
  Value y = einsum(axes, x, matrix(name, own, dims));
  if (has_bias)
    y = y + weight(std::string(name) + "_bias", own.substr(own.size() - sizes.size()), sizes);
  return settings.lora > 0 ? y + adapted(name, axes, x, sizes) : y;
}

// LoRA's two thin matrices. They are trained in f32 unless the model's own weights are 16 bits
// wide.
Value Net::adapted(std::string_view name, std::string_view axes, Value x, const Dims& sizes) {
  const std::string from(axes.substr(0, axes.find(',')));
  const std::string to(axes.substr(axes.find("->") + 2));
  const std::string kept = to.substr(0, to.size() - sizes.size());
  const auto half = [&](const char* suffix, const std::string& own, const Dims& dims) {
    return cast(stored(std::string(name) + suffix,
                       is_quantised(settings) ? trace::f32 : settings.param_dtype, own, dims,
                       weight_spec(own, dims), Use::trained_matrix),
                settings.compute_dtype);
  };
  const std::string down = from.substr(kept.size()) + 'a';
  const std::string up = 'a' + to.substr(kept.size());
  Dims down_dims(x.dims().begin() + std::ssize(kept), x.dims().end());
  down_dims.push_back(settings.lora);
  Dims up_dims = sizes;
  up_dims.insert(up_dims.begin(), settings.lora);
  const Value thin =
      einsum(fmt::format("{},{}->{}a", from, down, kept), x, half("_lora_a", down, down_dims));
  return einsum(fmt::format("{}a,{}->{}", kept, up, to), thin, half("_lora_b", up, up_dims));
}

Values Net::checkpointed(const Values& state, Value index, const Layer& layer) {
  const Remat& remat = settings.remat;
  if (!is_training() || remat.kind == Remat::Kind::none) return layer(state, index);
  trace::Policy policy{remat.kind == Remat::Kind::dots, remat.saved, remat.offloaded,
                       loops_.empty()};
  policy.offloaded.insert(policy.offloaded.end(), settings.offload.begin(), settings.offload.end());
  // MaxText's custom policy keeps the input of each layer within a block, if it is not offloaded.
  if (remat.name == "custom" || !settings.offload.empty()) policy.saved.emplace_back("inner_input");
  Values next = state;
  checkpoint(trace, std::move(policy), [&] {
    next[0] = tag(next[0], "decoder_layer_input");
    next = layer(next, index);
  });
  return next;
}

Values Net::scanned(std::int64_t count, const Values& state, const Layer& layer) {
  const Id loop = open_loop(trace, count);
  loops_.push_back(loop);
  Values carried;
  for (const Value each : state) carried.push_back(add_carry(loop, each));
  const Values next = layer(carried, {&trace, trace.loops[loop].counter});
  for (std::size_t i = 0; i < next.size(); ++i) set_next(carried[i], next[i]);
  loops_.pop_back();
  close_loop(trace, loop);
  for (Value& each : carried) each = last_value(each);
  return carried;
}

Values Net::layers(std::string_view name, std::int64_t count, Values state, const Layer& layer) {
  if (count == 0) return state;
  const Setting path(path_, fmt::format("{}['{}']", path_, name));
  if (!settings.scan || count == 1) {
    for (std::int64_t i = 0; i < count; ++i) {
      const Setting numbered(path_, fmt::format("{}[{}]", path_, i));
      const std::size_t first = trained_.size();
      if (habits.finishes_each_layer) state[0] = apply(trace::Op::gradient_barrier, state[0]);
      const Id input = state[0].id;
      state = checkpointed(state, constant(trace, static_cast<double>(i), trace::s32), layer);
      for (std::size_t own = first; habits.finishes_each_layer && own < trained_.size(); ++own)
        trace.nodes[input].numbers.push_back(trained_[own].weight.id);
    }
    return state;
  }
  const Layer one = [&](const Values& given, Value index) {
    return checkpointed(given, index, layer);
  };
  const std::int64_t group = best_group(count);
  if (!is_training() || settings.remat.kind != Remat::Kind::nested || group == 1)
    return scanned(count, state, one);
  return scanned(count / group, state, [&](const Values& given, Value /*index*/) {
    Values next;
    checkpoint(trace, {.has_barrier = false}, [&] { next = scanned(group, given, one); });
    return next;
  });
}

Values Net::blocks(std::string_view name, std::int64_t count, std::int64_t size, Values state,
                   const Layer& layer) {
  const bool offloads = std::ranges::count(settings.offload, "decoder_layer_input") > 0;
  const auto block_of = [&](std::int64_t length) {
    return [&, length](Values given, Value index) {
      for (std::int64_t i = 0; i < length; ++i) {
        const Setting numbered(path_, fmt::format("{}[{}]", path_, i));
        if (i > 0) given[0] = tag(given[0], offloads ? "decoder_layer_input" : "inner_input");
        given = layer(given, index);
      }
      return given;
    };
  };
  state = layers(name, count / size, std::move(state), block_of(size));
  return layers(fmt::format("last_{}", name), count % size > 0 ? 1 : 0, std::move(state),
                block_of(count % size));
}

}  // namespace hbmfit::model
