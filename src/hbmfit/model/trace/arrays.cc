#include "hbmfit/model/trace/arrays.h"

#include <algorithm>
#include <numeric>

#include "hbmfit/base/text.h"

namespace hbmfit::trace {
namespace {

std::int64_t from_start(std::int64_t dimension, std::int64_t rank) {
  return dimension < 0 ? dimension + rank : dimension;
}

Dims counting(std::int64_t count, std::int64_t first = 0) {
  Dims numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

std::vector<Id> ids_of(const Values& values) {
  std::vector<Id> ids;
  ids.reserve(values.size());
  for (const Value value : values) ids.push_back(value.id);
  return ids;
}

Value derived(Op op, Value x, Dims dims, Dims numbers = {}) {
  return add_node(*x.trace, {op, x.type(), std::move(dims), {x.id}, std::move(numbers)});
}

ElementType wider(ElementType a, ElementType b) {
  if (is_floating(a) != is_floating(b)) return is_floating(a) ? a : b;
  return a.bits >= b.bits ? a : b;
}

Value elementwise(Op op, ElementType type, Values operands, std::string_view text = {}) {
  Dims dims;
  for (const Value operand : operands) dims.resize(std::max(dims.size(), operand.dims().size()), 1);
  for (Value& operand : operands) {
    if (operand.rank() == 0) continue;
    if (operand.dims().size() < dims.size()) {
      Dims aligned = operand.dims();
      aligned.insert(aligned.begin(), dims.size() - aligned.size(), 1);
      operand = reshape(operand, std::move(aligned));
    }
    for (std::size_t i = 0; i < dims.size(); ++i) dims[i] = std::max(dims[i], operand.dim(i));
  }
  return add_node(*operands[0].trace,
                  {op, type, std::move(dims), ids_of(operands), {}, std::string(text)});
}

Value like(Value x, double literal) { return constant(*x.trace, literal, x.type()); }

Value reduced(Op op, Value x, Dims dimensions) {
  Dims dims;
  for (std::int64_t i = 0; i < x.rank(); ++i) {
    if (std::ranges::count(dimensions, i) == 0) dims.push_back(x.dim(i));
  }
  return dimensions.empty() ? x : derived(op, x, std::move(dims), std::move(dimensions));
}

bool has(std::string_view axes, char axis) { return axes.find(axis) != std::string_view::npos; }

// HLO's order: the batch axes, then the left factor's own, then the right's.
std::string product_axes(std::string_view a, std::string_view b, std::string_view result) {
  std::string axes;
  for (const char axis : result) axes.append(has(a, axis) && has(b, axis) ? 1 : 0, axis);
  for (const char axis : a) axes.append(has(b, axis) ? 0 : 1, axis);
  for (const char axis : b) axes.append(has(a, axis) ? 0 : 1, axis);
  return axes;
}

}  // namespace

Value parameter(Trace& trace, std::string path, Statement statement, ElementType type, Dims dims,
                Spec spec) {
  spec.resize(dims.size());
  return add_node(trace, {.op = Op::parameter,
                          .type = type,
                          .dims = std::move(dims),
                          .numbers = std::move(spec),
                          .text = std::move(path),
                          .statement = std::move(statement)});
}

Value constant(Trace& trace, double literal, ElementType type) {
  return add_node(trace, {.op = Op::constant, .type = type, .literal = literal});
}

Value zeros(Trace& trace, ElementType type, Dims dims) {
  return broadcast(constant(trace, 0, type), std::move(dims), {});
}

Value iota(Trace& trace, std::int64_t length, ElementType type) {
  return add_node(trace, {Op::iota, type, {length}, {}, {0}});
}

Value apply(Op op, Value x) { return derived(op, x, x.dims()); }

Value apply(Op op, Value a, Value b) {
  const ElementType type = wider(a.type(), b.type());
  return elementwise(op, type, {cast(a, type), cast(b, type)});
}

Value operator+(Value a, Value b) { return apply(Op::add, a, b); }
Value operator-(Value a, Value b) { return apply(Op::subtract, a, b); }
Value operator*(Value a, Value b) { return apply(Op::multiply, a, b); }
Value operator/(Value a, Value b) { return apply(Op::divide, a, b); }
Value operator+(Value a, double b) { return a + like(a, b); }
Value operator*(Value a, double b) { return a * like(a, b); }
Value operator/(Value a, double b) { return a / like(a, b); }
Value operator-(double a, Value b) { return like(b, a) - b; }

Value compare(Value a, std::string_view direction, Value b) {
  return elementwise(Op::compare, pred, {a, b}, direction);
}

Value select(Value condition, Value yes, Value no) {
  return elementwise(Op::select, yes.type(), {condition, yes, no});
}

Value cast(Value x, ElementType type) {
  return x.type() == type ? x : add_node(*x.trace, {Op::convert, type, x.dims(), {x.id}});
}

Value reshape(Value x, Dims dims) {
  return dims == x.dims() ? x : derived(Op::reshape, x, std::move(dims));
}

Value expand(Value x, std::int64_t at) {
  Dims dims = x.dims();
  dims.insert(dims.begin() + from_start(at, x.rank() + 1), 1);
  return reshape(x, std::move(dims));
}

Value transpose(Value x, const Dims& order) {
  if (std::ranges::is_sorted(order)) return x;
  Dims dims;
  for (const std::int64_t from : order) dims.push_back(x.dim(from));
  return derived(Op::transpose, x, std::move(dims), order);
}

Value moved_first(Value x, std::size_t axis) {
  if (axis == 0) return x;
  Dims order = {static_cast<std::int64_t>(axis)};
  for (std::int64_t d = 0; d < std::ssize(x.dims()); ++d) {
    if (d != order[0]) order.push_back(d);
  }
  return transpose(x, order);
}

Value transpose(Value x, std::string_view from, std::string_view to) {
  Dims order;
  for (const char axis : to) order.push_back(static_cast<std::int64_t>(from.find(axis)));
  return transpose(x, order);
}

Value broadcast(Value x, Dims dims, Dims kept) {
  return dims == x.dims() ? x : derived(Op::broadcast, x, std::move(dims), std::move(kept));
}

Value broadcast_to(Value x, const Dims& dims) {
  Dims kept;
  Dims squeezed;
  for (std::int64_t i = 0, at = std::ssize(dims) - x.rank(); i < x.rank(); ++i, ++at) {
    if (x.dim(i) != dims[at]) continue;
    kept.push_back(at);
    squeezed.push_back(dims[at]);
  }
  return broadcast(reshape(x, std::move(squeezed)), dims, std::move(kept));
}

Value slice(Value x, std::int64_t dimension, std::int64_t start, std::int64_t length) {
  Dims dims = x.dims();
  dimension = from_start(dimension, x.rank());
  dims[dimension] = length;
  return dims == x.dims() ? x : derived(Op::slice, x, std::move(dims), {dimension, start});
}

Value concatenate(const Values& parts, std::int64_t dimension) {
  Dims dims = parts[0].dims();
  dimension = from_start(dimension, parts[0].rank());
  dims[dimension] = 0;
  for (const Value part : parts) dims[dimension] += part.dim(dimension);
  return add_node(*parts[0].trace,
                  {Op::concatenate, parts[0].type(), std::move(dims), ids_of(parts), {dimension}});
}

Value slice_at(Value x, const Values& starts, Dims dims) {
  std::vector<Id> operands = ids_of(starts);
  operands.insert(operands.begin(), x.id);
  return add_node(*x.trace, {Op::slice_at, x.type(), std::move(dims), std::move(operands)});
}

Value update_at(Value x, Value update, const Values& starts) {
  std::vector<Id> operands = ids_of(starts);
  operands.insert(operands.begin(), {x.id, cast(update, x.type()).id});
  return add_node(*x.trace, {Op::update_at, x.type(), x.dims(), std::move(operands)});
}

Value sum(Value x, Dims dimensions) { return reduced(Op::sum, x, std::move(dimensions)); }
Value sum(Value x) { return sum(x, counting(x.rank())); }
Value mean(Value x) { return sum(x) / static_cast<double>(product(x.dims())); }
Value row_sum(Value x) { return expand(sum(x, {x.rank() - 1})); }
Value row_mean(Value x) { return row_sum(x) / static_cast<double>(x.dims().back()); }

Value row_max(Value x) {
  return expand(reduced(Op::max, apply(Op::stop_gradient, x), {x.rank() - 1}));
}

Value row_max_with_gradient(Value x) { return expand(reduced(Op::max, x, {x.rank() - 1})); }

Value dot(Value a, std::string_view a_axes, Value b, std::string_view b_axes,
          std::string_view result) {
  const std::string axes = product_axes(a_axes, b_axes, result);
  Dims dims;
  for (const char axis : axes)
    dims.push_back(has(a_axes, axis) ? a.dim(a_axes.find(axis)) : b.dim(b_axes.find(axis)));
  const ElementType type = wider(a.type(), b.type());
  std::string text(a_axes);
  text.append(",").append(b_axes).append(",").append(axes);
  return transpose(
      add_node(*a.trace,
               {Op::dot, type, std::move(dims), {cast(a, type).id, cast(b, type).id}, {}, text}),
      axes, result);
}

Value einsum(std::string_view axes, Value a, Value b) {
  const std::size_t comma = axes.find(',');
  const std::size_t arrow = axes.find("->");
  const std::string_view a_axes = axes.substr(0, comma);
  const std::string_view b_axes = axes.substr(comma + 1, arrow - comma - 1);
  const std::string_view result = axes.substr(arrow + 2);
  // As JAX does: the factors keep their order only if that spares a transpose.
  return product_axes(a_axes, b_axes, result) == result ? dot(a, a_axes, b, b_axes, result)
                                                        : dot(b, b_axes, a, a_axes, result);
}

Value attention_scores(std::string_view axes, Value queries, Value keys) {
  const Value scores = einsum(axes, queries, keys);
  const Id product = scores.node().op == Op::dot ? scores.id : scores.node().operands[0];
  scores.trace->nodes[product].statement = {Role::attention_scores};
  return scores;
}

Value lookup(Value table, Value indices) {
  Dims dims = indices.dims();
  dims.push_back(table.dim(1));
  return add_node(*table.trace,
                  {Op::lookup, table.type(), std::move(dims), {table.id, expand(indices).id}});
}

Value take(Value rows, Value indices) {
  return add_node(*rows.trace, {Op::take,
                                rows.type(),
                                {rows.dim(0), indices.dim(1), rows.dim(2)},
                                {rows.id, expand(indices).id}});
}

Value argsort(Value keys) {
  return add_node(*keys.trace, {Op::argsort, s32, keys.dims(), {keys.id}});
}

Value one_hot(Value indices, std::int64_t classes, ElementType type) {
  return cast(compare(expand(indices), "EQ", iota(*indices.trace, classes)), type);
}

Value place(Value x, Spec spec, const Spec& cotangents) {
  if (product(x.trace->mesh.sizes) == 1) return x;
  const Spec second = cotangents.empty() ? spec : cotangents;
  spec.insert(spec.end(), second.begin(), second.end());
  return derived(Op::place, x, x.dims(), std::move(spec));
}

Value through_barrier(Id barrier, Value value) {
  std::vector<Id>& operands = value.trace->nodes[barrier].operands;
  operands.push_back(value.id);
  return add_node(*value.trace,
                  {Op::element, value.type(), value.dims(), {barrier}, {std::ssize(operands) - 1}});
}

Value tag(Value x, std::string_view name) {
  Trace& trace = *x.trace;
  if (trace.policy == no_id) return x;
  Node node{Op::tag, x.type(), x.dims(), {x.id}, {}, std::string(name)};
  if (std::ranges::count(trace.policies[trace.policy].offloaded, name) > 0)
    node.numbers = {apply(Op::to_host, x).id};
  return add_node(trace, std::move(node));
}

void checkpoint(Trace& trace, Policy policy, const std::function<void()>& body) {
  trace.policies.push_back(std::move(policy));
  const Setting open(trace.policy, static_cast<Id>(trace.policies.size() - 1));
  const Value start = add_node(trace, {.op = Op::checkpoint_start});
  body();
  add_node(trace, {.op = Op::checkpoint_end, .operands = {start.id}, .detail = trace.policy});
}

Values call_kernel(Kernel kernel, const Values& operands, const std::vector<Shape>& results) {
  Trace& trace = *operands[0].trace;
  trace.kernels.push_back(std::move(kernel));
  const Value call = add_node(trace, {.op = Op::kernel,
                                      .operands = ids_of(operands),
                                      .detail = static_cast<Id>(trace.kernels.size() - 1)});
  Values values;
  for (const Shape& result : results) {
    values.push_back(
        add_node(trace, {Op::element, result.type, result.dims, {call.id}, {std::ssize(values)}}));
  }
  return values;
}

Value with_backward(Value value, const Values& inputs, BackwardPass backward, const Values& read) {
  Trace& trace = *value.trace;
  Node node{Op::custom_gradient, value.type(), value.dims(), {value.id}, {std::ssize(inputs)}};
  for (const Values& values : {inputs, read}) {
    for (const Value each : values) node.operands.push_back(each.id);
  }
  node.detail = static_cast<Id>(trace.backwards.size());
  trace.backwards.push_back(std::move(backward));
  return add_node(trace, std::move(node));
}

Value with_gradient(Value value, const Values& inputs, Kernel backward, const Values& read) {
  std::vector<Shape> shapes;
  for (const Value input : inputs) shapes.push_back({input.type(), input.dims()});
  return with_backward(
      value, inputs,
      [kernel = std::move(backward), shapes](Values operands, Value g) {
        operands.push_back(g);
        return call_kernel(kernel, operands, shapes);
      },
      read);
}

Value softmax(Value x) {
  const Value raised = apply(Op::exp, x - row_max(x));
  return raised / row_sum(raised);
}

Value log_softmax(Value x) {
  const Value shifted = x - row_max(x);
  return shifted - apply(Op::log, row_sum(apply(Op::exp, shifted)));
}

Value silu(Value x) { return x * apply(Op::logistic, x); }

Value gelu(Value x) {
  const Value inner = (x + x * x * x * 0.044715) * 0.797885;
  return x * ((apply(Op::tanh, inner) + 1.0) * 0.5);
}

}  // namespace hbmfit::trace
