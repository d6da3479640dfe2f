#pragma once

#include "hbmfit/ir/builder.h"

// How a GPU runs a reduction, once layouts are assigned.
namespace hbmfit::compiler {

// Whether its threads share each result's sum, which they do for rows and for long columns.
// Otherwise each thread makes one result, as in any other loop.
bool is_tiled_reduction(const Graph& graph, const Node& reduce);

// Adds a reduction of one array as the stages that XLA runs it in: dimensions that are apart are
// reduced one at a time, and what one block of threads cannot finish is left to a second kernel.
// XLA: ReductionSplitter and TreeReductionRewriter.
Id add_in_stages(Builder& out, const Node& reduce);

}  // namespace hbmfit::compiler
