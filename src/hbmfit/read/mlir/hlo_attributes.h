#pragma once

#include <span>
#include <string>
#include <string_view>

#include "hbmfit/read/mlir/syntax.h"
#include "hbmfit/tensor/shape.h"

// StableHLO's attributes in HLO's spelling.
namespace hbmfit::mlir {

// Adds `key=value` to a list of them.
void append_attribute(std::string& attributes, std::string_view key, std::string_view value);

// Those that say what the operation computes: `dimensions={0}, is_stable=true`. Throws Error.
std::string hlo_attributes(const Document& document, const Operation& operation,
                           std::span<const Shape* const> operands, const Shape& result);

// `sharding=...` and `frontend_attributes={...}`, from the attributes of an argument or a result,
// or of an operation.
std::string hlo_annotations(const Document& document, Terms attributes);
std::string hlo_annotations(const Document& document, const Operation& operation);

// `{key="value",...}`, in the order given.
std::string frontend_attributes(
    std::initializer_list<std::pair<std::string_view, std::string>> entries);

// `#sdy.sharding_per_value<[...]>`, from one sharding or a list of them in either form.
std::string sharding_per_value(Terms shardings);

}  // namespace hbmfit::mlir
