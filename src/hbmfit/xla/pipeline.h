#pragma once

#include <string>

#include "hbmfit/ir/shardings.h"
#include "hbmfit/xla/fusion/close_calls.h"
#include "hbmfit/xla/machine.h"

namespace hbmfit::compiler {

// What XLA would make of a program, as far as memory can tell.
struct Compilation {
  Graph whole{};  // simplified, with global shapes
  Shardings shardings{};
  Graph scheduled{};      // for one device
  double least_peak = 0;  // of the temporaries and results, in the leanest order
  double worst_peak = 0;  // the same, for a CPU whose compiler widens and does not fuse
  std::optional<double> final_peak{};  // once collectives overlap, if that was measured
  double recomputed = 0;               // the bytes by which making values again lowered the peak
  CloseCalls close_calls{};
  // Operations that are not understood, each named once, and the bytes of the largest one's arrays.
  // They are taken to need those whole, and nothing else.
  std::vector<std::string> unknown{};
  double unknown_bytes = 0;
  std::string gathering_kernel{};  // one that is known to take whole arrays, and is given shards
  bool follows_gspmd = false;      // on a mesh where its choices may differ from Shardy's
  // For one GPU, before its products are given to a library. Nothing if it has none.
  std::optional<Graph> with_plain_products{};
};

// In the order in which they run. Some are only for one back end.
std::vector<std::string> pass_names();

// Runs these two passes and those between them. Throws Error for a name that none has.
Graph after_passes(Graph graph, const Machine& machine, std::string_view first,
                   std::string_view last);

// The graph as text after the pass of this name, or after each one for "all". Throws Error if
// there is no such pass, or if one leaves a graph that does not verify.
std::string dump_of_passes(Graph graph, Machine machine, std::string_view name);

// As far as the order that takes least memory. On a GPU, every product goes to cuBLAS.
Compilation begin_compiling(const Graph& graph, const Machine& machine);

// Hides collectives, rematerialises, and makes the last copies.
void finish_compiling(Compilation& compilation, const Machine& machine);

// Its `least_peak` if every product went to Triton, or nothing if none can. XLA chooses between the
// two for each product, by timing them on the device.
std::optional<double> peak_with_triton(const Compilation& compilation, const Machine& machine);

}  // namespace hbmfit::compiler
