#include "hbmfit/xla/post_order.h"

#include <utility>

namespace hbmfit::compiler {

std::vector<Id> post_order_of(const Graph& graph, const Block& block) {
  if (block.nodes.empty()) return {};
  const auto [lowest, highest] = std::ranges::minmax(block.nodes);
  std::vector<bool> is_seen(highest - lowest + 1);
  std::vector<Id> order;
  order.reserve(block.nodes.size());
  std::vector<std::pair<Id, std::size_t>> stack;  // a node, and how many operands it has visited
  const auto enter = [&, first = lowest](Id id) {
    id = owner_of(graph, id);
    if (!is_seen[id - first]) stack.emplace_back(id, 0);
    is_seen[id - first] = true;
  };
  for (const Ids roots : {Ids(block.results), Ids(block.nodes)}) {
    for (const Id root : roots) {
      for (enter(root); !stack.empty();) {
        const Id id = stack.back().first;
        if (const std::size_t next = stack.back().second++; next < graph[id].operands.size()) {
          enter(graph[id].operands[next]);
          continue;
        }
        stack.pop_back();
        for (Id i = 0; i <= graph[id].results; ++i) order.push_back(id + i);
      }
    }
  }
  return order;
}

}  // namespace hbmfit::compiler
