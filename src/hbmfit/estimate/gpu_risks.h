#pragma once

#include "hbmfit/estimate/range.h"

namespace hbmfit {

// Adds the features of a program that have gone with errors against XLA's compiler for GPUs.
void add_gpu_risks(const compiler::Compilation& compilation, const compiler::Machine& machine,
                   Uncertainty& uncertainty);

}  // namespace hbmfit
