#pragma once

#include "hbmfit/ir/rewriter.h"

namespace hbmfit::compiler {

// Folds what it can, merges like nodes, and inlines the loops that run once and the branches that
// are always taken. Other passes extend it.
class Simplifier : public Rewriter {
 public:
  // With `sinks_generated`, a loop makes its own masks and fillers in place of taking them.
  Simplifier(const Graph& graph, bool sinks_generated);

 protected:
  void rewrite(Id old) override;
  // A simpler value for a node whose operands are in `out` already.
  virtual std::optional<Id> simpler(const Node& node);
  void enter_loop(Id loop, const Block& block) override;

 private:
  void inline_loop(Id old);
  void inline_branch(Id old, std::size_t branch);
  void inline_both(Id old);
  Id regenerate(Id value, std::vector<std::pair<Id, Id>>& made);

  std::vector<bool> sinkable_;
};

// The pass "simplify".
//   add(x, 0), exponential(x), exponential(x)  ->  x, and one exponential
// XLA: AlgebraicSimplifier, HloCSE, HloDCE, WhileLoopSimplifier and ConditionalSimplifier.
Graph simplified(const Graph& graph, bool sinks_generated = false);

// The sum of an array and a scatter into zeros, as in the gradient of a cross-entropy, becomes a
// scatter into that array. Whether there was any; the old scatters are then dead.
bool fold_scatter_sums(Graph& graph);

// Parts of a loop's state that always hold the same, as a gradient's saved values may, are read
// from one place. Whether there were any; the others are then dead. The pass "merge-loop-state".
// XLA: WhileLoopSimplifier.
bool merge_repeated_state(Graph& graph);

}  // namespace hbmfit::compiler
