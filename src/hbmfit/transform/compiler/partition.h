#pragma once

#include "hbmfit/transform/compiler/shardings.h"

namespace hbmfit::compiler {

// The program that each device runs: every array is its shard, and collectives move data wherever
// an operation needs its operands split otherwise than they are.
Graph partitioned(const Graph& graph, const Rules& rules, const Shardings& shardings);

// How each of an operation's factors is split while it runs.
std::vector<Split> choose_splits(const Graph& graph, const Rule& rule, const Shardings& shardings);

}  // namespace hbmfit::compiler
