#include "hbmfit/xla/simplify/simplify.h"

#include <array>
#include <cmath>

#include "hbmfit/ir/attributes.h"
#include "hbmfit/xla/simplify/algebra.h"

namespace hbmfit::compiler {
namespace {

// Of a scalar in a loop's block, which may have been passed in from outside.
std::optional<double> constant_in(const Graph& graph, const Node& loop, Id id) {
  if (graph[id].op == Op::parameter && is_invariant(graph, loop, graph[id].number))
    id = loop.operands[graph[id].number];
  return uniform_value(graph, id);
}

// Known if it is stated, or if a counter goes from one constant to another in equal steps.
std::optional<std::int64_t> trip_count(const Graph& graph, const Node& loop) {
  if (loop.detail != nullptr && loop.detail->trips) return loop.detail->trips;
  const Node& test = graph[graph.blocks[loop.blocks[0]].results[0]];
  if (test.op != Op::elementwise || test.operands.size() != 2 || direction_of(test) != "LT" ||
      graph[test.operands[0]].op != Op::parameter)
    return std::nullopt;
  const Id counter = graph[test.operands[0]].number;
  const Block& body = graph.blocks[loop.blocks[1]];
  const Node& next = graph[body.results[counter]];
  if (next.op != Op::elementwise || next.opcode != "add" || next.operands.size() != 2 ||
      next.operands[0] != body.parameters[counter])
    return std::nullopt;
  const auto start = uniform_value(graph, loop.operands[counter]);
  const auto end = constant_in(graph, loop, test.operands[1]);
  const auto step = constant_in(graph, loop, next.operands[1]);
  if (!start || !end || !step || *step <= 0) return std::nullopt;
  const double trips = std::ceil((*end - *start) / *step);
  if (!std::isfinite(trips) || trips > 1e15) return std::nullopt;
  return static_cast<std::int64_t>(std::max(trips, 0.0));
}

std::size_t branch_taken(const Graph& graph, const Node& conditional, double choice) {
  const auto last = static_cast<double>(conditional.blocks.size() - 1);
  if (graph[conditional.operands[0]].type.name == "pred") choice = choice != 0 ? 0 : last;
  return static_cast<std::size_t>(choice >= 0 && choice < last ? choice : last);
}

// XLA computes both sides of an `if` that only fusions would run, such as an optimizer's update,
// unless one side does nothing.
bool is_cheap_choice(const Graph& graph, const Node& conditional) {
  const auto is_cheap = [&](Id id) {
    const Op op = graph[id].op;
    return op == Op::parameter || op == Op::constant || op == Op::elementwise ||
           op == Op::convert || op == Op::broadcast || op == Op::reshape || op == Op::slice ||
           op == Op::dynamic_slice || op == Op::pad || op == Op::concatenate || op == Op::reduce;
  };
  Id choice = conditional.operands[0];
  if (graph[choice].op == Op::convert) choice = graph[choice].operands[0];
  return conditional.blocks.size() == 2 && graph[choice].type.name == "pred" &&
         graph[conditional.operands[0]].dims.empty() &&
         std::ranges::all_of(conditional.blocks, [&](Id block) {
           const Block& branch = graph.blocks[block];
           return branch.nodes != branch.parameters && std::ranges::all_of(branch.nodes, is_cheap);
         });
}

}  // namespace

Simplifier::Simplifier(const Graph& graph, bool sinks_generated)
    : Rewriter(graph), sinkable_(graph.nodes.size()) {
  constexpr int deepest = 12;  // bounds the recursion of regenerate()
  std::vector<int> depth(graph.nodes.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    sinkable_[id] = node.op == Op::constant && node.dims.empty();
    if (!sinks_generated || sinkable_[id]) continue;
    for (const Id operand : node.operands) depth[id] = std::max(depth[id], depth[operand] + 1);
    const bool is_cheap = node.op == Op::iota || node.op == Op::broadcast ||
                          node.op == Op::elementwise || node.op == Op::convert;
    sinkable_[id] = is_cheap && depth[id] <= deepest &&
                    std::ranges::all_of(node.operands, [&](Id from) { return sinkable_[from]; });
  }
}

Id Simplifier::regenerate(Id value, std::vector<std::pair<Id, Id>>& made) {
  if (const auto known = std::ranges::find(made, value, &std::pair<Id, Id>::first);
      known != made.end())
    return known->second;
  std::vector<Id> operands;
  for (const Id operand : in[value].operands) operands.push_back(regenerate(operand, made));
  return made.emplace_back(value, emit(value, out.arena().ids(operands))).second;
}

void Simplifier::enter_loop(Id loop, const Block& block) {
  std::vector<std::pair<Id, Id>> made;
  for (Id i = 0; i < in[loop].results; ++i) {
    const Id initial = in[loop].operands[i];
    if (is_live(block.parameters[i]) && is_invariant(in, in[loop], i) && sinkable_[initial])
      now[block.parameters[i]] = regenerate(initial, made);
  }
}

void Simplifier::inline_loop(Id old) {
  const Node& loop = in[old];
  const Block& body = in.blocks[loop.blocks[1]];
  for (Id i = 0; i < loop.results; ++i) now[body.parameters[i]] = now[loop.operands[i]];
  rewrite_nodes(body);
  for (Id i = 0; i < loop.results; ++i) now[old + 1 + i] = now[body.results[i]];
}

void Simplifier::inline_branch(Id old, std::size_t branch) {
  const Node& node = in[old];
  const Block& block = in.blocks[node.blocks[branch]];
  std::size_t next = first_argument(in, node, branch);
  for (const Id parameter : block.parameters) now[parameter] = now[node.operands[next++]];
  rewrite_nodes(block);
  for (Id i = 0; i < node.results; ++i) now[old + 1 + i] = now[block.results[i]];
}

void Simplifier::inline_both(Id old) {
  const Node& node = in[old];
  inline_branch(old, 0);
  const std::vector<Id> first(now.begin() + old + 1, now.begin() + old + 1 + node.results);
  inline_branch(old, 1);
  out.set_source(node.source);
  for (Id i = 0; i < node.results; ++i) {
    const Id result = old + 1 + i;
    if (is_live(result) && now[result] != first[i])
      now[result] = out.select(now[node.operands[0]], first[i], now[result]);
  }
}

std::optional<Id> Simplifier::simpler(const Node& node) { return folded(out, node); }

void Simplifier::rewrite(Id old) {
  if (in[old].op == Op::loop) {
    const auto trips = trip_count(in, in[old]);
    if (trips == 1) return inline_loop(old);
    copy(old);
    // The loop comes last but for its elements.
    out.graph()[owner_of(out.graph(), out.graph().size() - 1)].detail =
        out.arena().one(Detail{.trips = trips});
    return;
  }
  if (in[old].op == Op::conditional) {
    const auto choice = uniform_value(out.graph(), now[in[old].operands[0]]);
    if (choice) return inline_branch(old, branch_taken(in, in[old], *choice));
    return is_cheap_choice(in, in[old]) ? inline_both(old) : copy(old);
  }
  if (in[old].op == Op::barrier) return copy(old);
  Node node = in[old];
  node.operands = operands_of(old);
  if (const auto value = simpler(node)) {
    now[old] = *value;
  } else {
    bind(old, emit(old, node.operands));
  }
}

Graph simplified(const Graph& graph, bool sinks_generated) {
  return Simplifier(graph, sinks_generated).run();
}

bool fold_scatter_sums(Graph& graph) {
  if (std::ranges::find(graph.nodes, Op::scatter, &Node::op) == graph.nodes.end()) return false;
  const Users users = users_of(graph);
  bool has_folded = false;
  for (Node& sum : graph.nodes) {
    for (const int side : {0, 1}) {
      if (sum.op != Op::elementwise || sum.opcode != "add" || sum.operands.size() != 2) break;
      const Node& scatter = graph[sum.operands[side]];
      const Id addend = sum.operands[1 - side];
      if (scatter.op != Op::scatter || scatter.opcode != "add" || scatter.operands.size() != 3 ||
          users[sum.operands[side]].size() != 1 || !same(graph[addend].dims, scatter.dims) ||
          uniform_value(graph, scatter.operands[0]) != 0)
        continue;
      sum = scatter;
      sum.operands = graph.arena->ids(std::array{addend, scatter.operands[1], scatter.operands[2]});
      has_folded = true;
    }
  }
  return has_folded;
}

}  // namespace hbmfit::compiler
