#include "hbmfit/model/trace/optimizer.h"

#include <algorithm>
#include <numeric>

namespace hbmfit::trace {
namespace {

// Where a weight's moments are kept.
struct MomentStorage {
  Spec spec;
  bool on_host = false;
};

// As the weight is. Under ZeRO-1, the data axis also splits the first dimension that it divides.
MomentStorage storage_of(Value weight, const Settings& settings) {
  MomentStorage storage{weight.node().numbers, settings.offloads_optimizer};
  if (!shards_optimizer(settings)) return storage;
  const Mesh& mesh = weight.trace->mesh;
  const auto data = std::ranges::find(mesh.names, "data") - mesh.names.begin();
  for (std::size_t i = 0; i < storage.spec.size(); ++i) {
    const std::int64_t wider = storage.spec[i] | std::int64_t{1} << data;
    std::int64_t ways = 1;
    for (std::size_t axis = 0; axis < mesh.sizes.size(); ++axis)
      ways *= (wider >> axis & 1) != 0 ? mesh.sizes[axis] : 1;
    if (weight.dim(i) % ways != 0) continue;
    storage.spec[i] = wider;
    break;
  }
  return storage;
}

// One array of the optimizer's state, shaped as its weight is.
class Moment {
 public:
  // `without` is a dimension that it lacks.
  Moment(Value weight, std::string_view name, ElementType type, const MomentStorage& storage,
         std::optional<std::int64_t> without = {})
      : spec_(storage.spec), on_host_(storage.on_host) {
    Dims dims = weight.dims();
    Statement statement{Role::optimizer_state};
    if (!without && weight.node().statement) statement.axes = weight.node().statement->axes;
    if (without) {
      dims.erase(dims.begin() + *without);
      spec_.erase(spec_.begin() + *without);
    }
    const std::string& path = weight.node().text;
    stored_ = parameter(
        *weight.trace,
        "state['opt_state']['" + std::string(name) + "']" + path.substr(path.find(']') + 1),
        std::move(statement), type, std::move(dims), spec_);
    weight.trace->nodes[stored_.id].on_host = on_host_;
  }

  // Moves it towards `target`, and gives its next value.
  Value step(Value target, double decay) const {
    const Value next =
        (on_host_ ? apply(Op::to_device, stored_) : stored_) * decay + target * (1 - decay);
    Value result = place(cast(next, stored_.type()), spec_);
    if (on_host_) {
      result = apply(Op::to_host, result);
      result.trace->nodes[result.id].on_host = true;
    }
    result.trace->outputs.push_back({result.id, stored_.id});
    return next;
  }

 private:
  Spec spec_;
  bool on_host_;
  Value stored_;
};

// Adafactor keeps the mean square of each row and each column of the two largest dimensions.
Value factored_direction(Value weight, Value g, const MomentStorage& storage) {
  constexpr std::int64_t least_factored = 128;
  Dims order(g.dims().size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t i) { return g.dim(i); });
  const Value squares = g * g;
  if (order.size() < 2 || g.dim(order[1]) < least_factored)
    return g * apply(Op::rsqrt, Moment(weight, "v", weight.type(), storage).step(squares, 0.8));
  for (const std::size_t i : {0, 1}) {
    const Moment means(weight, i == 0 ? "v_row" : "v_col", weight.type(), storage, order[i]);
    g = g * expand(apply(Op::rsqrt, means.step(sum(squares, {order[i]}), 0.8)), order[i]);
  }
  return g * apply(Op::rsqrt, mean(g * g) + 1.0);
}

// Muon makes each matrix orthogonal by five steps of Newton and Schulz's iteration.
Value orthogonal(Value moment, bool is_stacked) {
  const std::int64_t layers = is_stacked ? moment.dim(0) : 1;
  const std::int64_t rows = moment.dim(is_stacked ? 1 : 0);
  const Value first = reshape(moment, {layers, rows, product(moment.dims()) / layers / rows});
  const bool is_wide = first.dim(1) <= first.dim(2);
  const Id loop = open_loop(*moment.trace, 5);
  const Value x = add_carry(loop, first);
  const Value gram = einsum(is_wide ? "lij,lkj->lik" : "lji,ljk->lik", x, x);
  const Value mixed = gram + einsum("lij,ljk->lik", gram, gram);
  set_next(x, x + einsum("lij,ljk->lik", is_wide ? mixed : x, is_wide ? x : mixed));
  close_loop(*moment.trace, loop);
  return reshape(last_value(x), moment.dims());
}

Value direction(const Trained& trained, Value g, const Settings& settings) {
  const Value weight = trained.weight;
  const MomentStorage storage = storage_of(weight, settings);
  if (settings.optimizer == Optimizer::sgd) return g;
  if (settings.optimizer == Optimizer::adafactor) return factored_direction(weight, g, storage);
  const Value mu = Moment(weight, "mu", settings.mu_dtype, storage).step(g, 0.9);
  if (settings.optimizer == Optimizer::lion) return apply(Op::sign, mu);
  if (settings.optimizer == Optimizer::muon && trained.is_matrix) {
    // Layers are first or second, so one exchange undoes the other.
    const std::size_t axis = trained.layer_axis.value_or(0);
    return moved_first(orthogonal(moved_first(mu, axis), trained.layer_axis.has_value()), axis);
  }
  const Value nu = Moment(weight, "nu", weight.type(), storage).step(g * g, 0.95);
  return mu / (apply(Op::sqrt, nu) + 1e-8);
}

}  // namespace

void update(const std::vector<Trained>& weights, const Values& gradients,
            const Settings& settings) {
  Trace& trace = *gradients[0].trace;
  const Setting scope = named_scope(trace, "optimizer");
  Values stored;
  Value squares = constant(trace, 0, f32);
  for (const Value gradient : gradients) {
    const bool narrows = settings.grad_dtype.bits < gradient.type().bits;
    stored.push_back(narrows ? cast(gradient, settings.grad_dtype) : gradient);
    const Value wide = cast(stored.back(), f32);
    squares = squares + sum(wide * wide);
  }
  const Value norm = apply(Op::maximum, apply(Op::sqrt, squares), constant(trace, 1, f32));
  const Value count =
      parameter(trace, "state['opt_state']['count']", {Role::optimizer_state}, s32, {});
  const Value next_count = count + 1.0;
  trace.outputs.push_back({next_count.id, count.id});
  const Value rate = apply(Op::rsqrt, cast(next_count, f32));
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const Value weight = weights[i].weight;
    const Value g = stored[i] / cast(norm, stored[i].type());
    const Value step = direction(weights[i], g, settings);
    const Value next = cast(weight - step * cast(rate, step.type()), weight.type());
    trace.outputs.push_back({place(next, weight.node().numbers).id, weight.id});
  }
}

}  // namespace hbmfit::trace
