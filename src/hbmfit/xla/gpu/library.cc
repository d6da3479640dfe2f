#include <array>

#include "hbmfit/ir/attributes.h"
#include "hbmfit/ir/rewriter.h"
#include "hbmfit/xla/passes.h"

namespace hbmfit::compiler {
namespace {

// What XLA reserves for cuBLAS on Hopper.
constexpr std::array<std::int64_t, 1> workspace = {std::int64_t{32} << 20};

// A product, and what the library does to it on its way out.
struct GemmCall {
  Id product = no_id;
  Id bias = no_id;  // the broadcast of a vector
  Id addend = no_id;
  bool is_activated = false;  // which comes last
};

class GemmRewriter : public Rewriter {
 public:
  explicit GemmRewriter(const Graph& graph)
      : Rewriter(graph, Merging::no), uses_(use_counts()), calls_(graph.nodes.size()) {
    for (Id id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (node.op == Op::dot) calls_[id] = {id};
      if (!is_live(id) || node.op != Op::elementwise || node.operands.size() != 2) continue;
      calls_[id] = extended(node.opcode, node.operands[0], node.operands[1]);
      if (calls_[id].product == no_id)
        calls_[id] = extended(node.opcode, node.operands[1], node.operands[0]);
    }
  }

 private:
  // Through reshapes, if it has just so many uses and they have no other. Or no_id.
  Id sole_source(Id id, Id uses = 1) const {
    for (; uses_[id] == uses && in[id].op == Op::reshape; uses = 1) id = in[id].operands[0];
    return uses_[id] == uses ? id : no_id;
  }

  // `0.5 * (1 + tanh(...))`, by which GELU multiplies its argument.
  bool is_gelu_gate(Id id) const {
    for (const std::string_view opcode : {"multiply", "add"}) {
      const Node& node = in[id];
      if (node.op != Op::elementwise || node.operands.size() != 2 || uses_[id] != 1 ||
          node.opcode != opcode)
        return false;
      id = node.operands[uniform_value(in, node.operands[0]) ? 1 : 0];
    }
    return in[id].opcode == "tanh" && uses_[id] == 1;
  }

  // The call that makes `value`, with this operation added, if the library has it.
  GemmCall extended(std::string_view opcode, Id value, Id other) const {
    constexpr Id uses_in_gelu = 5;
    const bool is_gelu =
        uses_[value] == uses_in_gelu && opcode == "multiply" && is_gelu_gate(other);
    const Id source = sole_source(value, is_gelu ? uses_in_gelu : 1);
    GemmCall call = source == no_id ? GemmCall{} : calls_[source];
    if (call.product == no_id || call.is_activated) return {};

    if (opcode == "add") return summed(call, other);
    call.is_activated = is_gelu || (opcode == "maximum" && uniform_value(in, other) == 0);
    return call.is_activated ? call : GemmCall{};
  }

  // cuBLAS adds a vector to each row, and a matrix.
  GemmCall summed(GemmCall call, Id other) const {
    const Node& product = in[call.product];
    const Node& term = in[other];
    const bool is_bias = term.op == Op::broadcast;
    Id& place = is_bias ? call.bias : call.addend;
    if (place != no_id || term.dims.empty()) return {};
    place = other;
    const bool fits = !is_bias || (same(term.axes, Sizes{std::ssize(term.dims) - 1}) &&
                                   term.dims.back() == product.dims.back());
    return fits ? call : GemmCall{};
  }

  // cuBLAS reads one matrix for a whole batch.
  Id unspread(Id value) const {
    const Node& node = out[value];
    const std::int64_t rank = std::ssize(node.dims);
    return node.op == Op::broadcast && same(node.axes, Sizes{rank - 2, rank - 1}) ? node.operands[0]
                                                                                  : value;
  }

  // As XLA's DynamicSliceFusionRewriter: cuBLAS reads a slice that is in one piece where it lies,
  // such as one layer of a stack. The view is a reshape that is smaller than its operand.
  Id read_in_place(Id value) {
    Id source = value;
    while (out[source].op == Op::reshape) source = out[source].operands[0];
    const Node slice = out[source];
    if (slice.op != Op::slice && slice.op != Op::dynamic_slice) return value;
    const Node whole = out[slice.operands[0]];
    const Sizes kept = longer_than_one(slice.dims);
    const auto is_strided = [](const SliceRange& range) { return range.stride != 1; };
    if (whole.on_host || kept.empty() ||
        !same(slice.dims.subspan(kept[0] + 1), whole.dims.subspan(kept[0] + 1)) ||
        std::ranges::any_of(ranges_of(slice), is_strided))
      return value;
    return out.add(Op::reshape, slice.type, out[value].dims, {slice.operands[0]});
  }

  Id add_call(const GemmCall& call) {
    Node node = in[call.product];
    std::vector<Id> operands;
    for (const Id operand : node.operands)
      operands.push_back(read_in_place(unspread(now[operand])));
    Node result{.op = Op::element, .type = node.type, .dims = node.dims};
    if (call.addend != no_id) {
      operands.push_back(out.reshape(now[call.addend], node.dims));
      const bool is_argument = sole_source(call.addend) < std::ssize(in.blocks[0].parameters);
      if (!is_argument) result.overwrites = 2;
    }
    if (call.bias != no_id) operands.push_back(now[in[call.bias].operands[0]]);
    node.operands = out.arena().ids(operands);

    return out.add(node, std::array{result, Node{.type = {"s8", 8}, .dims = workspace}}) + 1;
  }

  void rewrite(Id old) override {
    if (in[old].op == Op::convolution) {
      // cuDNN's scratch is chosen by autotuning. Its result is in a tuple all the same.
      Node call = in[old];
      call.operands = operands_of(old);
      now[old] = out.add(call, {&in[old], 1}) + 1;
      return;
    }
    const GemmCall& call = calls_[old];
    if (call.product == no_id) return copy(old);
    out.set_source(in[call.product].source);
    // Left unused if it is extended.
    now[old] = out.reshape(add_call(call), in[old].dims);
  }

  std::vector<Id> uses_;
  std::vector<GemmCall> calls_;  // by the node that ends one
};

}  // namespace

Graph with_library_calls(const Graph& graph) { return GemmRewriter(graph).run(); }

}  // namespace hbmfit::compiler
