#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "hbmfit/read/mlir/syntax.h"
#include "hbmfit/tensor/shape.h"

namespace hbmfit::mlir {

inline constexpr std::int64_t dynamic_size = -1;

// `tensor<2x?xf32, encoding>` in its parts.
struct TensorType {
  std::vector<std::int64_t> dims{};
  std::string_view element{};
  std::string_view encoding{};
};

// Nothing if it is no tensor of a known rank.
std::optional<TensorType> tensor_type(std::string_view type);

// A quantised type counts as what it is stored in.
std::optional<ElementType> element_type(std::string_view name);

// Of a tensor, a tuple or a token. A bounded dimension counts as its bound. Throws Error, as for
// one that is dynamic.
Shape shape_of(const Document& document, std::string_view type);

// One for each result, from the types at the operation's end. Throws Error.
std::vector<std::string_view> result_types(const Document& document, const Operation& operation);

}  // namespace hbmfit::mlir
