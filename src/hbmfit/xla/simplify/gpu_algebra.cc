// The rules of XLA's simplifier that move work across a broadcast or a sum. They decide where a
// GPU's kernels begin and end. They would also move shardings, so they wait for the partitioner.

#include <array>

#include "hbmfit/ir/attributes.h"
#include "hbmfit/xla/simplify/algebra.h"

namespace hbmfit::compiler {
namespace {

Id made(Builder& out, Node node, Dims dims, Ids operands) {
  node.dims = out.arena().dims(dims);
  node.operands = out.arena().ids(operands);
  if (const auto value = folded(out, node)) return *value;
  const auto value = folded_for_gpu(out, node);
  return value ? *value : out.add(node);
}

Id unary(Builder& out, std::string_view opcode, Id value) {
  return made(out, {.op = Op::elementwise, .type = out[value].type, .opcode = opcode},
              out[value].dims, {&value, 1});
}

//   add(broadcast(x), broadcast(1))  ->  broadcast(add(x, broadcast(1)))
std::optional<Id> before_broadcast(Builder& out, const Node& node) {
  std::optional<Node> spread;  // the one with the most dimensions
  for (const Id id : node.operands) {
    if (out[id].op != Op::broadcast) return std::nullopt;
    if (out[id].axes.empty()) continue;
    if (spread && !same(spread->axes, out[id].axes)) return std::nullopt;
    spread = out[id];
  }
  const Dims axes = spread ? spread->axes : Dims();
  const Sizes dims = picked(node.dims, axes);
  FewIds operands;
  for (const Id id : node.operands) {
    const Id source = out[id].operands[0];
    operands.push_back(out[id].axes.empty() ? out.broadcast(source, dims, {}) : source);
  }
  return out.broadcast(made(out, node, dims, operands), node.dims, axes);
}

Id logistic(Builder& out, const Node& node) {
  const Id one = out.filled(node.type, node.dims, 1);
  const Id power = unary(out, "exponential", unary(out, "negate", node.operands[0]));
  return out.binary("divide", one, out.binary("add", one, power));
}

//   power(x, 2)  ->  multiply(x, x)
std::optional<Id> with_constant(Builder& out, const Node& node) {
  const Id value = node.operands[0];
  const auto constant = uniform_value(out.graph(), node.operands[1]);
  if (!constant) return std::nullopt;
  if (node.opcode == "subtract")
    return out.binary("add", value, out.filled(node.type, node.dims, -*constant));
  if (node.opcode != "power") return std::nullopt;
  if (*constant == 1) return value;
  if (*constant == 2) return out.binary("multiply", value, value);
  if (*constant == 3) return out.binary("multiply", value, out.binary("multiply", value, value));
  if (*constant == -1) return out.binary("divide", out.filled(node.type, node.dims, 1), value);
  return std::nullopt;
}

Id reduced(Builder& out, Node reduce, Id value, Sizes axes) {
  std::ranges::sort(axes);
  const Dims dims = out[value].dims;
  reduce.axes = out.arena().dims(axes);
  reduce.text = {};  // it names the old axes
  return made(out, reduce, picked(dims, indices(dims.size(), axes)),
              std::array{value, reduce.operands[1]});
}

// By dimension of `to`: the one of `from` that a reshape leaves as it is, or -1.
Sizes kept_by_reshape(Dims from, Dims to) {
  Sizes sources(to.size(), -1);
  for (const std::int64_t d : longer_than_one(to)) {
    for (const std::int64_t source : longer_than_one(from)) {
      if (from[source] == to[d] && elements(from.first(source)) == elements(to.first(d)))
        sources[d] = source;
    }
  }
  return sources;
}

std::optional<Id> reduced_before_reshape(Builder& out, const Node& reduce, const Node& reshape) {
  const Id source = reshape.operands[0];
  const Dims from = out[source].dims;
  const Sizes sources = kept_by_reshape(from, reshape.dims);
  Sizes summed;
  Sizes kept;
  for (const std::int64_t d : longer_than_one(reshape.dims))
    (has(reduce.axes, d) ? summed : kept).push_back(sources[d]);
  if (has(kept, -1) && has(summed, -1)) return std::nullopt;
  return out.reshape(
      reduced(out, reduce, source, has(kept, -1) ? summed : indices(from.size(), kept)),
      reduce.dims);
}

std::optional<Id> folded_reduce(Builder& out, const Node& node) {
  if (node.operands.size() != 2) return std::nullopt;
  const Node from = out[node.operands[0]];
  const Sizes axes(node.axes.begin(), node.axes.end());
  if (from.op == Op::elementwise && from.opcode == "negate" && node.opcode == "add")
    return unary(out, "negate", reduced(out, node, from.operands[0], axes));
  if (from.op == Op::transpose) {
    const Sizes moved = picked(from.axes, axes);
    const Sizes kept = indices(from.dims.size(), moved);
    Sizes permutation = picked(from.axes, indices(from.dims.size(), axes));
    for (std::int64_t& d : permutation) d = std::ranges::find(kept, d) - kept.begin();
    return out.transpose(reduced(out, node, from.operands[0], moved), permutation);
  }
  if (from.op == Op::reduce && from.opcode == node.opcode && !node.opcode.empty() &&
      from.operands[1] == node.operands[1]) {
    const Sizes kept = indices(out[from.operands[0]].dims.size(), from.axes);
    return reduced(out, node, from.operands[0], joined(from.axes, picked(kept, axes)));
  }
  return from.op == Op::reshape ? reduced_before_reshape(out, node, from) : std::nullopt;
}

std::optional<Id> folded_reverse(const Builder& out, const Node& node) {
  if (elements(picked(node.dims, node.axes)) == 1) return node.operands[0];
  const Node& from = out[node.operands[0]];
  if (from.op == Op::reverse && std::ranges::is_permutation(from.axes, node.axes))
    return from.operands[0];
  return std::nullopt;
}

// A window has padding and dilation of its own, as in the gradient of an average pool.
std::optional<Id> window_with_padding(Builder& out, const Node& node) {
  const Node& pad = out[node.operands[0]];
  if (pad.op != Op::pad || pad.operands.size() != 2 || node.operands.size() != 2 ||
      pad.operands[1] != node.operands[1] || has(node.dims, node.detail->window_size))
    return std::nullopt;
  return made(out, node, node.dims, std::array{pad.operands[0], node.operands[1]});
}

//   concatenate(concatenate(a, b), c)  ->  concatenate(a, b, c)
//   concatenate(a, zeros)              ->  pad(a)
std::optional<Id> joined_at_once(Builder& out, const Node& node) {
  constexpr std::size_t most_parts = 256;  // or a long chain would take quadratic memory
  FewIds parts;
  for (const Id id : node.operands) {
    const bool is_nested = out[id].op == Op::concatenate && same(out[id].axes, node.axes);
    const Ids own = is_nested ? out[id].operands : Ids(&id, 1);
    parts.insert(parts.end(), own.begin(), own.end());
  }
  if (parts.size() > node.operands.size() && parts.size() <= most_parts)
    return made(out, node, node.dims, parts);
  for (std::size_t side = 0; parts.size() == 2 && side < 2; ++side) {
    const Node& filler = out[parts[side]];
    if (filler.op == Op::broadcast && filler.axes.empty()) {
      // The text tells it from one that is padded on the other side.
      return out.add({.op = Op::pad,
                      .type = node.type,
                      .dims = node.dims,
                      .operands = out.arena().ids(std::array{parts[1 - side], filler.operands[0]}),
                      .text = side == 0 ? "before=true" : ""});
    }
  }
  return std::nullopt;
}

bool is_constant(Builder& out, Id id) {
  const Node& node = out[id];
  return node.op == Op::constant ||
         ((node.op == Op::broadcast || node.op == Op::reshape || node.op == Op::concatenate) &&
          std::ranges::all_of(node.operands, [&](Id part) {
            return out[part].op == Op::constant || uniform_value(out.graph(), part);
          }));
}

//   update(zeros, x) at a known place  ->  pad(x)
std::optional<Id> update_as_pad(Builder& out, const Node& node) {
  const Node& target = out[node.operands[0]];
  if (target.op != Op::broadcast || !target.axes.empty() ||
      out[storage_of(out.graph(), node.operands[1])].op == Op::to_host ||
      !std::ranges::all_of(node.operands.subspan(2), [&](Id id) { return is_constant(out, id); }))
    return std::nullopt;
  return out.add(Op::pad, node.type, node.dims, {node.operands[1], target.operands[0]});
}

}  // namespace

std::optional<Id> folded_for_gpu(Builder& out, const Node& node) {
  if (node.operands.empty() || node.results > 0) return std::nullopt;
  switch (node.op) {
    case Op::elementwise:
    case Op::convert:
      if (!same(out[node.operands[0]].dims, node.dims)) return std::nullopt;
      if (const auto value = before_broadcast(out, node)) return value;
      if (node.opcode == "logistic") return logistic(out, node);
      return node.operands.size() == 2 ? with_constant(out, node) : std::nullopt;
    case Op::reduce:
      return folded_reduce(out, node);
    case Op::concatenate:
      return joined_at_once(out, node);
    case Op::reverse:
      return folded_reverse(out, node);
    case Op::reduce_window:
      return window_with_padding(out, node);
    case Op::update:
      return update_as_pad(out, node);
    default:
      return std::nullopt;
  }
}

}  // namespace hbmfit::compiler
