#pragma once

#include "hbmfit/base/error.h"
#include "hbmfit/frameworks/framework.h"

namespace hbmfit {

// XLA fuses and reorders a whole lazy graph, while eager PyTorch runs an operation at a time, so a
// figure for the one would mislead about the other. `author` is the framework that made a program.
inline void refuse_lazy_graph_as_eager(Framework author, Framework asked_for) {
  if (author != Framework::torch_xla || asked_for != Framework::pytorch) return;
  throw Error(
      "--framework pytorch: this is PyTorch/XLA's lazy graph, whose memory is not that of an eager "
      "job. Leave --framework out, or give `hbmfit explain` a memory snapshot of that job");
}

}  // namespace hbmfit
