#pragma once

#include "hbmfit/settings/framework.h"
#include "hbmfit/transform/what_if.h"

// Changes to a lowered program, in words and as code.
namespace hbmfit {

// "fsdp=8, donating state, with 2 accumulation steps"
std::string summary_of(const Lowered& lowered, const ProgramChanges& changes);

// For PyTorch/XLA, or else for JAX.
std::vector<std::string> lines_to_paste(const Lowered& lowered, const ProgramChanges& changes,
                                        Framework framework);

}  // namespace hbmfit
