#pragma once

#include <string>

#include "hbmfit/ir/graph.h"

namespace hbmfit::compiler {

enum class Text {
  whole,
  sizes,  // without locations or the contents of long constants: enough for an estimate
};

// StableHLO that computes what the graph does. The graph has come from read_graph(), and perhaps
// through edits. The same graph gives the same text. Dead code is dropped, and so are notes of
// layouts, and the attributes of barriers, of inlined calls and of constants of one value.
std::string write_stablehlo(const Graph& graph, Text detail = Text::whole);

}  // namespace hbmfit::compiler
