// What XLA makes of pooling for a GPU, where it takes memory.

#include <array>

#include "hbmfit/ir/attributes.h"
#include "hbmfit/ir/rewriter.h"
#include "hbmfit/xla/passes.h"

namespace hbmfit::compiler {
namespace {

bool only_trims_ends(const Node& node) {
  if (node.op != Op::slice) return false;
  const std::vector<SliceRange> ranges = ranges_of(node);
  return !ranges.empty() && std::ranges::all_of(ranges, [](SliceRange range) {
    return range.start == 0 && range.stride == 1;
  });
}

// The gradient of a max-pool first finds each window's winner, with an index for every dimension.
// It then scatters into zeros.
class SelectAndScatterExpander : public Rewriter {
 public:
  explicit SelectAndScatterExpander(const Graph& graph)
      : Rewriter(graph), kept_(graph.nodes.size(), no_id) {
    for (Id id = 0; id < in.size(); ++id) {
      for (const Id operand : in[id].operands) {
        if (in[operand].op != Op::select_and_scatter) continue;
        kept_[operand] = kept_[operand] == no_id && only_trims_ends(in[id]) ? id : operand;
      }
    }
    for (const Block& block : in.blocks) {
      for (const Id id : block.results) kept_[id] = id;
    }
  }

 private:
  void rewrite(Id old) override {
    const Node& node = in[old];
    if (node.op == Op::select_and_scatter) return unpool(old);
    if (node.op != Op::slice || kept_[node.operands[0]] != old) return copy(old);
    now[old] = now[node.operands[0]];
  }

  void unpool(Id old) {
    const Node node = in[old];
    const Id gradient = now[node.operands[1]];
    const Dims windows = out[gradient].dims;
    if (windows.empty()) return copy(old);
    const Dims dims = in[kept_[old] == no_id ? old : kept_[old]].dims;
    std::vector<Node> results(windows.size() + 1, {.type = {"s32", 32}, .dims = windows});
    results[0].type = node.type.name == "bf16" ? ElementType{"f32", 32} : node.type;
    const Id winners = out.add({.op = Op::reduce_window,
                                .operands = out.arena().ids(std::array{now[node.operands[0]]}),
                                .axes = node.axes,
                                .text = node.text,
                                .detail = node.detail},
                               results);
    FewIds columns;
    for (Id i = 1; i < std::ssize(results); ++i)
      columns.push_back(out.reshape(winners + 1 + i, Sizes{elements(windows), 1}));
    const Id places =
        out.add({.op = Op::concatenate,
                 .type = results[1].type,
                 .dims = out.arena().dims(Sizes{elements(windows), std::ssize(columns)}),
                 .operands = out.arena().ids(columns),
                 .axes = out.arena().dims(Sizes{1})});
    const std::array operands = {out.filled(node.type, dims, 0), places, gradient};
    now[old] = out.add({.op = Op::scatter,
                        .type = node.type,
                        .dims = dims,
                        .operands = out.arena().ids(operands),
                        .opcode = "add",
                        .detail = node.detail});
  }

  // By select-and-scatter: itself, or the slice that is its only use, which XLA folds into it.
  std::vector<Id> kept_;
};

}  // namespace

Graph with_pooling_expanded(const Graph& graph) { return SelectAndScatterExpander(graph).run(); }

}  // namespace hbmfit::compiler
