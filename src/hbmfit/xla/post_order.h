#pragma once

#include "hbmfit/ir/graph.h"

namespace hbmfit::compiler {

// The order in which XLA's passes visit a block, and so break their ties: what its first result
// needs, operand by operand, then what the second still needs, and so on. A parameter comes where
// it is first needed, and elements come just after their owner.
std::vector<Id> post_order_of(const Graph& graph, const Block& block);

}  // namespace hbmfit::compiler
