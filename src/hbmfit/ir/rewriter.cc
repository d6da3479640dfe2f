#include "hbmfit/ir/rewriter.h"

#include <utility>

namespace hbmfit::compiler {
namespace {

bool states_sharding(Op op) {
  return op == Op::constraint || op == Op::to_local || op == Op::to_global;
}

class Liveness {
 public:
  explicit Liveness(const Graph& graph)
      : graph_(graph),
        live_(graph.nodes.size()),
        passed_(graph.nodes.size(), {no_id, no_id}),
        pending_(graph.nodes.size()) {
    for (Id id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      for (std::size_t b = 0; b < node.blocks.size(); ++b) {
        const std::size_t first = node.op == Op::loop ? 0 : first_argument(graph, node, b);
        for (const Id parameter : graph.blocks[node.blocks[b]].parameters)
          passed_[parameter] = {id, static_cast<Id>(first) + graph[parameter].number};
      }
      if (node.detail != nullptr && node.detail->has_effects) mark(id);
    }
    for (const Id id : graph.blocks[0].parameters) mark(id);
    for (const Id id : graph.blocks[0].results) mark(id);
    while (waiting_ > 0) visit(pending_[--waiting_]);
  }

  std::vector<char> take() { return std::move(live_); }

 private:
  void mark(Id id) {
    if (std::exchange(live_[id], 1) == 0) pending_[waiting_++] = id;
  }

  // A part of a loop's state is kept or dropped in all the places that it has.
  void mark_state(const Node& loop, Id number) {
    mark(loop.operands[number]);
    mark(graph_.blocks[loop.blocks[1]].parameters[number]);
    mark(graph_.blocks[loop.blocks[1]].results[number]);
  }

  void visit_element(Id id) {
    const Node& owner = graph_[owner_of(graph_, id)];
    const Id number = graph_[id].number;
    if (owner.op == Op::loop && is_invariant(graph_, owner, number))
      return mark(owner.operands[number]);
    mark(owner_of(graph_, id));
    if (owner.op == Op::loop) mark_state(owner, number);
    if (owner.op == Op::barrier) mark(owner.operands[number]);
    if (owner.op != Op::conditional) return;
    for (const Id block : owner.blocks) mark(graph_.blocks[block].results[number]);
  }

  void visit(Id id) {
    const Node& node = graph_[id];
    if (node.op == Op::element) return visit_element(id);
    if (node.op == Op::loop) return mark(graph_.blocks[node.blocks[0]].results[0]);
    if (node.op == Op::conditional) return mark(node.operands[0]);
    if (node.op == Op::barrier) return;
    if (const auto [caller, number] = passed_[id]; node.op == Op::parameter && caller != no_id) {
      if (graph_[caller].op == Op::loop) return mark_state(graph_[caller], number);
      return mark(graph_[caller].operands[number]);
    }
    for (const Id operand : node.operands) mark(operand);
  }

  const Graph& graph_;
  std::vector<char> live_;
  std::vector<std::pair<Id, Id>> passed_;  // by parameter: the caller, and its operand's number
  std::vector<Id> pending_;                // a stack, with room for all
  std::size_t waiting_ = 0;
};

}  // namespace

Rewriter::Rewriter(const Graph& graph, Merging merging)
    : in(graph),
      out(graph, merging),
      now(graph.nodes.size(), no_id),
      live_(Liveness(graph).take()) {}

std::vector<Id> Rewriter::use_counts() const {
  std::vector<Id> uses(in.nodes.size());
  for (Id id = 0; id < in.size(); ++id) {
    for (const Id operand : in[id].operands) uses[operand] += is_live(id) ? 1 : 0;
  }
  for (const Block& block : in.blocks) {
    for (const Id id : block.results) ++uses[id];
  }
  return uses;
}

Graph Rewriter::run() {
  const Block& entry = in.blocks[0];
  out.open_block();
  for (const Id parameter : entry.parameters) now[parameter] = out.parameter(shaped(parameter));
  rewrite_nodes(entry);
  std::vector<Id> results;
  for (std::size_t i = 0; i < entry.results.size(); ++i) {
    out.set_source(in[entry.results[i]].source);
    results.push_back(returned(i));
  }
  out.close_block(std::move(results));
  return out.finish();
}

void Rewriter::rewrite_nodes(const Block& block) {
  for (const Id id : block.nodes) {
    const Node& node = in[id];
    if (node.op == Op::loop) {
      for (Id i = 0; i < node.results; ++i) {
        if (is_invariant(in, node, i)) now[id + 1 + i] = now[node.operands[i]];
      }
    }
    if (!is_live(id) || node.op == Op::parameter || node.op == Op::element) continue;
    out.set_source(node.source);
    rewrite(id);
    if (node.spec != nullptr) constrain(id);
  }
}

void Rewriter::constrain(Id old) {
  const Node& node = in[old];
  if (node.spec == nullptr || states_sharding(node.op)) return;
  now[old] = out.add({.op = Op::constraint,
                      .type = node.type,
                      .dims = node.dims,
                      .operands = out.arena().ids({&now[old], 1}),
                      .spec = node.spec});
}

std::span<Id> Rewriter::operands_of(Id old) {
  const std::span<Id> operands = out.arena().keep(in[old].operands);
  for (Id& id : operands) id = now[id];
  return operands;
}

void Rewriter::copy(Id old) {
  const Op op = in[old].op;
  if (op == Op::loop) return copy_loop(old);
  if (op == Op::conditional) return copy_conditional(old);
  if (op == Op::barrier) return copy_barrier(old);
  bind(old, emit(old, operands_of(old)));
}

Id Rewriter::emit(Id old, Ids operands, std::span<const Node> results) {
  Node node = in[old];
  node.operands = operands;
  if (!states_sharding(node.op)) node.spec = nullptr;
  if (node.results == 0) {
    const Node& result = results.empty() ? shaped(old) : results[0];
    node.dims = result.dims;
    node.on_host = result.on_host;
    return out.add(node);
  }
  if (!results.empty()) return out.add(node, results);
  absl::InlinedVector<Node, 2> own;
  for (Id i = 0; i < node.results; ++i) own.push_back(shaped(old + 1 + i));
  return out.add(node, own);
}

void Rewriter::bind(Id old, Id added) {
  const Id results = in[old].results;
  if (results == 0) now[old] = result_of(out.graph(), added, 0);
  for (Id i = 0; i < results; ++i) now[old + 1 + i] = result_of(out.graph(), added, i);
}

// `kept` holds the numbers of the old results that remain.
void Rewriter::add_with_results(Id old, Node node, Ids kept) {
  std::vector<Node> results;
  results.reserve(kept.size());
  for (const Id number : kept) results.push_back(shaped(old + 1 + number));
  const Id added = out.add(node, results);
  for (Id i = 0; i < std::ssize(kept); ++i) {
    if (node.op != Op::loop || !is_invariant(in, in[old], kept[i]))
      now[old + 1 + kept[i]] = added + 1 + i;
  }
}

void Rewriter::copy_loop(Id old) {
  Node loop = in[old];
  const Block& body = in.blocks[loop.blocks[1]];
  std::vector<Id> kept;
  std::vector<Id> operands;
  for (Id i = 0; i < loop.results; ++i) {
    if (!is_live(body.parameters[i])) continue;
    kept.push_back(i);
    operands.push_back(passed(loop.operands[i], body.parameters[i]));
  }
  std::vector<Id> blocks;
  for (const Id old_block : loop.blocks) {
    const Block& block = in.blocks[old_block];
    blocks.push_back(out.open_block());
    for (const Id i : kept) now[block.parameters[i]] = out.parameter(shaped(body.parameters[i]));
    const std::vector<Id> own = out.graph().blocks[blocks.back()].parameters;
    enter_loop(old, block);
    rewrite_nodes(block);
    std::vector<Id> results;
    if (&block != &body) results.push_back(now[block.results[0]]);
    for (std::size_t k = 0; &block == &body && k < kept.size(); ++k) {
      results.push_back(is_invariant(in, loop, kept[k])
                            ? own[k]
                            : passed(body.results[kept[k]], body.parameters[kept[k]]));
    }
    out.close_block(std::move(results));
  }
  loop.operands = out.arena().ids(operands);
  loop.blocks = out.arena().ids(blocks);
  add_with_results(old, loop, kept);
}

void Rewriter::copy_conditional(Id old) {
  Node node = in[old];
  std::vector<Id> kept;
  for (Id i = 0; i < node.results; ++i) {
    if (is_live(old + 1 + i)) kept.push_back(i);
  }
  std::vector<Id> operands = {now[node.operands[0]]};
  std::vector<Id> blocks;
  std::size_t next = 1;
  for (const Id old_block : node.blocks) {
    const Block& block = in.blocks[old_block];
    for (const Id parameter : block.parameters) {
      if (is_live(parameter)) operands.push_back(passed(node.operands[next], parameter));
      ++next;
    }
    blocks.push_back(out.open_block());
    for (const Id parameter : block.parameters) {
      if (is_live(parameter)) now[parameter] = out.parameter(shaped(parameter));
    }
    rewrite_nodes(block);
    std::vector<Id> results;
    results.reserve(kept.size());
    for (const Id i : kept) results.push_back(passed(block.results[i], old + 1 + i));
    out.close_block(std::move(results));
  }
  node.operands = out.arena().ids(operands);
  node.blocks = out.arena().ids(blocks);
  add_with_results(old, node, kept);
}

void Rewriter::copy_barrier(Id old) {
  Node node = in[old];
  std::vector<Id> kept;
  std::vector<Id> operands;
  for (Id i = 0; i < node.results; ++i) {
    if (!is_live(old + 1 + i)) continue;
    kept.push_back(i);
    operands.push_back(passed(node.operands[i], old + 1 + i));
  }
  node.operands = out.arena().ids(operands);
  add_with_results(old, node, kept);
}

}  // namespace hbmfit::compiler
