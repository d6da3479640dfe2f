#pragma once

#include "hbmfit/ir/builder.h"

namespace hbmfit::compiler {

// A simpler value for a node that is about to be added, whose operands are in `out` already. These
// are the rules of XLA's algebraic simplifier that bear on memory.
std::optional<Id> folded(Builder& out, const Node& node);
// More of them, for a graph that is partitioned and will run on a GPU.
std::optional<Id> folded_for_gpu(Builder& out, const Node& node);

}  // namespace hbmfit::compiler
