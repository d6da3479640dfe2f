#pragma once

#include "hbmfit/xla/fusion/close_calls.h"
#include "hbmfit/xla/fusion/kernel.h"

namespace hbmfit::compiler {

struct Fusions {
  std::vector<Kernel> kernels;      // by node; only of those that can be in a fusion
  std::vector<bool> inlined;        // by node: fusions that need it compute it themselves
  std::vector<bool> kept{};         // by node: something other than a fusion needs it in memory
  std::vector<FewIds> consumers{};  // by node: the kernels that read it
  CloseCalls close_calls{};
};

// A row is reduced, and the result is spread back over that row, as in a softmax or a norm. On a
// GPU that is one kernel, which reads each row once.
struct Diamond {
  std::vector<Id> inside;  // in order
  Id root = no_id;
};

std::vector<Diamond> find_diamonds(const Graph& graph);

bool can_be_fused(const Node& node, Backend backend);

// XLA's priority fusion: a producer goes into all its consumers or none, whichever its model of
// memory traffic finds faster, and the largest gains are taken first.
Fusions choose_fusions(const Graph& graph, const Machine& machine);

// A node that stays as it is, or the roots of one fusion.
struct Unit {
  FewIds roots;
  FewIds inputs;  // the arrays that it takes from other units, each once
  bool is_fusion = false;
};

// Merges fusions that read the same array, or of which one feeds the other, into one with several
// results. `units` is by block, and each list stays in an order in which it can run.
void merge_siblings(const Graph& graph, const Fusions& fusions, const Machine& machine,
                    std::vector<std::vector<Unit>>& units);

}  // namespace hbmfit::compiler
