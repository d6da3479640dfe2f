#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hbmfit/read/mlir/syntax.h"

// What the short and generic forms of most operations have in common.
namespace hbmfit::mlir {

inline bool is(const Term& term, std::string_view mark) { return term.text == mark; }

// The source text from the first term to the last.
std::string_view text_of(Terms terms);

// The parts between commas. None if there are no terms.
std::vector<Terms> items_of(Terms terms);

// Null if there is none.
const Term* first_of(Terms terms, Kind kind);

// What is inside the first term of this kind; nothing if there is none.
Terms inside_first(Terms terms, Kind kind);

// All that follows the first `mark`; nothing if there is none.
Terms after(Terms terms, std::string_view mark);

// A string or a symbol, with its sigil, quotation marks and escapes undone. A word as it is.
std::string unquoted(std::string_view text);

// The value of `key = value`, up to the next comma; for a key that stands alone, the key.
std::optional<Terms> entry_of(Terms dictionary, std::string_view key);

// By any of its names: in the short form's own words, in `<{properties}>` or in `{attributes}`.
// Aliases are resolved.
std::optional<Terms> attribute_of(const Document& document, const Operation& operation,
                                  std::initializer_list<std::string_view> names);

// The last word of `LT`, `"LT"` or `#stablehlo<comparison_direction LT>`.
std::string enumerator_of(Terms value);

// Every integer of `3 : i64`, `[1, 2]`, `array<i64: 1, 2>` or `dense<...> : tensor<2x2xi64>`, in
// order; true is 1. Throws Error.
std::vector<std::int64_t> integers_of(const Document& document, Terms value);

// `%name: type {attributes} loc(...)`, of a function or a block. A function's result has no name.
struct Argument {
  std::string_view name{};
  std::string_view type{};
  Terms attributes{};
  Terms location{};
};
Argument argument_of(const Document& document, Terms item);

// The values that an operation uses itself, in the order written, and the arguments that a short
// form declares for its regions. `%a = %b` is one of each.
struct Uses {
  std::vector<std::string_view> operands;
  std::vector<Argument> arguments;
};
Uses uses_of(const Document& document, const Operation& operation);

// `%name#2` as its two parts.
struct ValueName {
  std::string_view name;
  std::int64_t index = 0;

  friend bool operator==(const ValueName&, const ValueName&) = default;
};
ValueName value_name(std::string_view text);

struct ValueNameHash {
  std::size_t operator()(const ValueName& value) const {
    return std::hash<std::string_view>()(value.name) + static_cast<std::size_t>(value.index);
  }
};

std::int64_t result_count(const Operation& operation);

// The name without its dialect.
std::string_view mnemonic_of(const Operation& operation);

}  // namespace hbmfit::mlir
