#pragma once

#include "hbmfit/ir/builder.h"

namespace hbmfit::compiler {

// A pass that makes a new graph, node by node, and leaves out whatever nothing needs: dead nodes,
// and the dead parts of loops, conditionals and barriers. Each hook copies unless it is overridden.
class Rewriter {
 public:
  explicit Rewriter(const Graph& graph, Merging merging = Merging::yes);
  virtual ~Rewriter() = default;
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  Graph run();

 protected:
  // The new node for an array of the old graph, with its type and dimensions.
  virtual Node shaped(Id old) { return in[old]; }
  // The new array for `value`, as it is passed to the old parameter or result `place`.
  virtual Id passed(Id value, Id /*place*/) { return now[value]; }
  // The new array for a result of the whole program.
  virtual Id returned(std::size_t number) { return now[in.blocks[0].results[number]]; }
  // Makes the new nodes for an old one, and sets `now` for each of its results.
  virtual void rewrite(Id old) { copy(old); }
  // Called once a loop's block has its parameters, and may set `now` for one of them otherwise.
  virtual void enter_loop(Id /*loop*/, const Block& /*block*/) {}

  // The operands, as they are now, in the new graph's arena.
  std::span<Id> operands_of(Id old);
  void copy(Id old);
  // Adds the old node with other operands, which are in the new graph's arena, and with these
  // results or else those of shaped().
  Id emit(Id old, Ids operands, std::span<const Node> results = {});
  void bind(Id old, Id added);
  // Puts after the new node the constraint that the old one carries, if any.
  void constrain(Id old);
  // Its parameters must have been given new values.
  void rewrite_nodes(const Block& block);
  bool is_live(Id old) const { return live_[old] != 0; }
  // By old node: how often live nodes take it and blocks give it.
  std::vector<Id> use_counts() const;

  const Graph& in;
  Builder out;
  std::vector<Id> now;  // by old node

 private:
  void copy_loop(Id old);
  void copy_conditional(Id old);
  void copy_barrier(Id old);
  void add_with_results(Id old, Node node, Ids kept);

  std::vector<char> live_;
};

}  // namespace hbmfit::compiler
