#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "hbmfit/read/proto/wire.h"
#include "hbmfit/tensor/shape.h"

namespace hbmfit::proto {

using Particulars = std::vector<std::pair<std::string_view, std::string>>;

// Keys and values of the attributes that predicting a compilation needs, beyond those that explain
// a compiled program: windows, padding, scalar literals, Shardy's annotations. Throws Error.
Particulars particulars_of(std::string_view opcode, const Shape& shape,
                           std::span<const Field> instruction);

}  // namespace hbmfit::proto
