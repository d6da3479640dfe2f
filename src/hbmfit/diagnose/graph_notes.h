#pragma once

#include <string>
#include <vector>

#include "hbmfit/diagnose/case.h"

namespace hbmfit {

// What PyTorch/XLA's account of its graphs says, beyond the findings that rest on it.
std::vector<std::string> notes_on_graphs(const Case& c);

}  // namespace hbmfit
