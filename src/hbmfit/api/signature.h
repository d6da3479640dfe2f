#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hbmfit/report/input_report.h"

namespace hbmfit {

// Do these values of `--input` suit a function of an IREE module, which is MLIR of any phase or a
// .vmfb? With none, the answer has a valid set. Throws Error, naming the file.
InputReport check_inputs(const std::string& path, const std::optional<std::string>& function,
                         const std::vector<std::string>& inputs);

// The same for a signature that is already read.
InputReport check_inputs(const Signature& signature, const std::vector<std::string>& inputs);

// By name; or else `main`, or the only one. Throws Error, with the names that there are.
const Signature& choose_function(const std::vector<Signature>& signatures,
                                 const std::optional<std::string>& name);

}  // namespace hbmfit
