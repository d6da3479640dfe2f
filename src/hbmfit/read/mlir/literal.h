#pragma once

#include <optional>
#include <string>

#include "hbmfit/read/mlir/syntax.h"
#include "hbmfit/tensor/element_type.h"

namespace hbmfit::mlir {

// The one number that fills `dense<...>`, or of `1.5 : f32`, as HLO spells it; "" if it is complex.
// Nothing if the elements differ, or were left out.
std::optional<std::string> splat_of(Terms value, ElementType type);

}  // namespace hbmfit::mlir
