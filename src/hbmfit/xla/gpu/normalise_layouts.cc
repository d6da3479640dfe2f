#include <array>

#include "hbmfit/ir/rewriter.h"
#include "hbmfit/xla/gpu/assign_layouts.h"
#include "hbmfit/xla/gpu/reductions.h"
#include "hbmfit/xla/passes.h"

namespace hbmfit::compiler {
namespace {

// XLA flattens the dimensions that count a gather's or a scatter's slices, so they must lie
// together and in order.
Ordering for_slices(const Node& lookup, Dims wanted) {
  const Sizes counting = indices(wanted.size(), lookup.detail->window);
  if (counting.empty() || !std::ranges::search(wanted, counting).empty())
    return {wanted.begin(), wanted.end()};
  return joined(counting, lookup.detail->window);
}

// As XLA's MoveCopyToUsers has it.
bool lets_copies_pass(const Node& node) {
  if (node.op == Op::elementwise) return node.operands.size() <= 2;
  constexpr std::array ops = {Op::convert,     Op::slice,   Op::dynamic_slice, Op::pad,
                              Op::concatenate, Op::reverse, Op::reduce_window};
  return std::ranges::find(ops, node.op) != ops.end();
}

class LayoutNormalisation : public Rewriter {
 public:
  explicit LayoutNormalisation(const Graph& graph)
      : Rewriter(graph), assigned_(choose_orderings(graph, out.arena())), orderings_(assigned_) {}

 private:
  Node shaped(Id old) override {
    Node node = in[old];
    if (!std::ranges::is_sorted(orderings_[old]))
      node.dims = out.arena().dims(picked(node.dims, orderings_[old]));
    return node;
  }

  Id passed(Id value, Id place) override { return ordered(value, orderings_[place]); }

  Id returned(std::size_t number) override {
    const Id value = in.blocks[0].results[number];
    return ordered(value, indices(in[value].dims.size()));
  }

  // Two transposes that differ only in dimensions of 1 are one.
  Id transposed(Id value, Dims permutation) {
    const Id plain = out.transpose(value, permutation);
    const Node node = out[plain];
    if (node.op != Op::transpose || !has(node.dims, 1)) return plain;
    const Sizes kept = longer_than_one(out[node.operands[0]].dims);
    Sizes axes = picked(node.axes, longer_than_one(node.dims));
    for (std::int64_t& axis : axes) axis = std::ranges::find(kept, axis) - kept.begin();
    const Id source = out.reshape(node.operands[0], picked(out[node.operands[0]].dims, kept));
    const Id first = out.transpose(source, axes);
    turned_.resize(out.graph().nodes.size(), no_id);
    if (turned_[first] == no_id) turned_[first] = plain;
    return out.reshape(turned_[first], node.dims);
  }

  Id ordered(Id old, Dims wanted) {
    old = origin_of(in, old);
    if (same(orderings_[old], wanted)) return now[old];
    return transposed(now[old], picked(inverse(orderings_[old]), wanted));
  }

  // With layouts known, more of the transposes before a product can be left to the library. XLA
  // does that before it moves any copy, so the matrices stay in the order that they were assigned.
  std::optional<Id> without_transpose(Id old) {
    const Node& node = in[old];
    if (node.op != Op::transpose || has(node.dims.last(2), 1)) return std::nullopt;
    const Id source = origin_of(in, node.operands[0]);
    for (const Dims own : {assigned_[source], orderings_[source]}) {
      const Sizes kept = picked(own, longer_than_one(picked(in[source].dims, own)));
      Sizes permutation = picked(node.axes, longer_than_one(node.dims));
      for (std::int64_t& axis : permutation) axis = std::ranges::find(kept, axis) - kept.begin();
      if (is_matrix_layout(permutation)) return ordered(source, own);
    }
    return std::nullopt;
  }

  Id reshape(Id old) {
    const Node& node = in[old];
    const Id operand = origin_of(in, node.operands[0]);
    const Dims from = in[operand].dims;
    const Dims own = orderings_[old];
    if (const auto natural = aligned(from, orderings_[operand], node.dims)) {
      return transposed(out.reshape(now[operand], picked(node.dims, *natural)),
                        picked(inverse(*natural), own));
    }
    if (const auto needed = aligned(node.dims, own, from))
      return out.reshape(ordered(operand, *needed), picked(node.dims, own));
    return transposed(out.reshape(ordered(operand, indices(from.size())), node.dims), own);
  }

  // A reduction reads its operand in any order, so it needs no transpose.
  Id reduce(Id old) {
    Node node = in[old];
    const std::span<Id> operands = operands_of(old);
    Sizes axes = picked(inverse(orderings_[origin_of(in, node.operands[0])]), node.axes);
    if (const Node& operand = out[operands[0]]; operand.op == Op::transpose) {
      axes = picked(operand.axes, axes);
      operands[0] = operand.operands[0];
    }
    std::ranges::sort(axes);
    node.dims = shaped(old).dims;
    node.operands = operands;
    node.axes = out.arena().dims(axes);
    return add_in_stages(out, node);
  }

  // Where all the operands would have to be reordered alike, XLA reorders the result instead.
  void follow_operands(Id old) {
    const Node& node = in[old];
    if (node.results > 0 || node.dims.size() < 2 || !lets_copies_pass(node)) return;
    Dims shared;
    for (const Id operand : node.operands) {
      if (in[operand].dims.size() != node.dims.size()) continue;
      const Dims other = orderings_[origin_of(in, operand)];
      if (!shared.empty() && !same(shared, other)) return;
      shared = other;
    }
    if (!shared.empty()) orderings_[old] = shared;
  }

  void rewrite(Id old) override {
    const Node& node = in[old];
    if (!node.blocks.empty() || node.op == Op::barrier) return copy(old);
    follow_operands(old);
    const Dims own = orderings_[result_of(in, old, 0)];
    if (node.op == Op::reshape) {
      now[old] = reshape(old);
    } else if (node.op == Op::transpose) {
      now[old] = ordered(node.operands[0], picked(node.axes, own));
    } else if (node.op == Op::broadcast) {
      const Id operand = origin_of(in, node.operands[0]);
      now[old] = out.broadcast(now[operand], picked(node.dims, own),
                               picked(inverse(own), picked(node.axes, orderings_[operand])));
    } else if (node.op == Op::reduce && node.results == 0) {
      now[old] = reduce(old);
    } else if (node.op == Op::iota) {
      now[old] =
          out.add(Op::iota, node.type, picked(node.dims, own), {}, picked(inverse(own), node.axes));
    } else if (node.op == Op::gather && !same(for_slices(node, own), own)) {
      const Ordering gathered = for_slices(node, own);
      Node result = node;
      result.dims = out.arena().dims(picked(node.dims, gathered));
      now[old] =
          transposed(emit(old, operands_of(old), {&result, 1}), picked(inverse(gathered), own));
    } else {
      const std::span<Id> operands = operands_of(old);
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const Id operand = node.operands[i];
        if (const auto ordering = demanded(in, node, i)) {
          const auto matrices = node.op == Op::dot && std::ranges::is_sorted(*ordering)
                                    ? without_transpose(operand)
                                    : std::nullopt;
          operands[i] = matrices ? *matrices : ordered(operand, *ordering);
        } else if ((has_trait(node.op, trait::keeps_layout) || node.op == Op::select_and_scatter) &&
                   in[operand].dims.size() == own.size() && (node.op != Op::scatter || i == 0)) {
          operands[i] = ordered(operand, own);
        } else if (node.op == Op::scatter && i + 1 == operands.size()) {
          operands[i] = ordered(operand, for_slices(node, orderings_[origin_of(in, operand)]));
        }
      }
      bind(old, emit(old, operands));
    }
  }

  std::vector<Dims> assigned_;
  std::vector<Dims> orderings_;  // the same, once copies have been moved
  std::vector<Id> turned_;       // by transpose with no dimension of 1: the first that is like it
};

}  // namespace

Graph laid_out(const Graph& graph) { return LayoutNormalisation(graph).run(); }

}  // namespace hbmfit::compiler
