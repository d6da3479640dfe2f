#pragma once

#include "hbmfit/transform/compiler/graph.h"

namespace hbmfit::compiler {

// The node for an instruction: its operation and attributes, without its operands and results.
Node read_operation(const Program& program, const Instruction& instruction, Arena& arena);

// Whether its operands, attributes and results agree, as far as later passes rely on it.
bool is_well_formed(const Graph& graph, const Node& node, std::span<const Node> results);

}  // namespace hbmfit::compiler
