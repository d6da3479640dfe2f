#include "hbmfit/xla/fusion/fusion.h"

namespace hbmfit::compiler {
namespace {

// A scalar, or a broadcast of a constant one or of an argument of the program.
bool is_uniform(const Graph& graph, Id id) {
  if (graph[id].dims.empty()) return true;
  if (graph[id].op != Op::broadcast) return false;
  const Id source = graph[id].operands[0];
  return graph[source].op == Op::constant ? graph[source].dims.empty()
                                          : source < std::ssize(graph.blocks[0].parameters);
}

// The one array that a reshape or an operation element by element is of, or no_id.
Id sole_operand(const Graph& graph, Id id) {
  const Node& node = graph[id];
  if (node.op != Op::reshape && node.op != Op::convert && node.op != Op::elementwise) return no_id;
  Id sole = no_id;
  for (const Id operand : node.operands) {
    if (is_uniform(graph, operand) || operand == sole) continue;
    if (sole != no_id) return no_id;
    sole = operand;
  }
  return sole;
}

class DiamondMatcher {
 public:
  explicit DiamondMatcher(const Graph& graph) : graph_(graph), users_(users_of(graph)) {}

  std::optional<Diamond> from(Id reduce) const {
    const Node& node = graph_[reduce];
    if (node.op != Op::reduce || node.results > 0 || node.axes.size() != 1) return std::nullopt;
    const Dims dims = graph_[node.operands[0]].dims;
    if (node.axes[0] + 1 != std::ssize(dims) || dims.back() > longest_row) return std::nullopt;
    Diamond diamond{{reduce}};
    const Id spread = follow(reduce, diamond.inside);
    if (spread == no_id || graph_[spread].op != Op::broadcast ||
        elements(graph_[spread].dims) != elements(dims) ||
        has(graph_[spread].axes, std::ssize(graph_[spread].dims) - 1))
      return std::nullopt;
    diamond.inside.push_back(spread);
    diamond.root = follow(spread, diamond.inside);
    if (diamond.root == no_id || graph_[diamond.root].op != Op::elementwise ||
        graph_[diamond.root].operands.size() != 2)
      return std::nullopt;
    const Ids sides = graph_[diamond.root].operands;
    if (sides[1] != diamond.inside.back()) return std::nullopt;
    if (source(sides[0], diamond.inside) != source(node.operands[0], diamond.inside))
      return std::nullopt;
    std::ranges::sort(diamond.inside);
    return diamond;
  }

 private:
  // Past the nodes that only pass a value on, which join `inside`, to its one user. Or no_id.
  Id follow(Id value, std::vector<Id>& inside) const {
    while (users_[value].size() == 1) {
      const Id user = users_[value][0];
      if (sole_operand(graph_, user) != value) return user;
      inside.push_back(value = user);
    }
    return no_id;
  }

  // The same, backwards.
  Id source(Id value, std::vector<Id>& inside) const {
    while (users_[value].size() == 1 && sole_operand(graph_, value) != no_id) {
      inside.push_back(value);
      value = sole_operand(graph_, value);
    }
    return value;
  }

  const Graph& graph_;
  Users users_;
};

}  // namespace

std::vector<Diamond> find_diamonds(const Graph& graph) {
  const DiamondMatcher finder(graph);
  std::vector<Diamond> diamonds;
  for (Id id = 0; id < graph.size(); ++id) {
    if (auto diamond = finder.from(id)) diamonds.push_back(std::move(*diamond));
  }
  return diamonds;
}

}  // namespace hbmfit::compiler
