#pragma once

#include <string>

#include "hbmfit/transform/compiler/machine.h"
#include "hbmfit/transform/compiler/shardings.h"

namespace hbmfit::compiler {

// What XLA would make of a program, as far as memory can tell.
struct Compilation {
  Graph whole;  // simplified, with global shapes
  Shardings shardings;
  Graph scheduled;        // for one device
  double recomputed = 0;  // the bytes by which making values again lowered the peak
  // Operations without a factor rule, which are taken to need their arrays whole, each named once;
  // and the bytes of the largest one's arrays.
  std::vector<std::string> unknown{};
  double unknown_bytes = 0;
  bool follows_gspmd = false;  // on a mesh where its choices may differ from Shardy's
};

Compilation compile(const Graph& graph, const Machine& machine);

}  // namespace hbmfit::compiler
