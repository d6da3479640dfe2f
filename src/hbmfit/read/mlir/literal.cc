#include "hbmfit/read/mlir/literal.h"

#include <charconv>
#include <cstdint>

#include "hbmfit/base/decimal.h"
#include "hbmfit/hlo/spelling.h"
#include "hbmfit/read/mlir/terms.h"

namespace hbmfit::mlir {
std::optional<std::string> splat_of(Terms value, ElementType type) {
  if (value.size() > 1 && is(value[0], "dense")) {
    value = value[1].inside();
    if (value.size() != 1) return std::nullopt;
  } else if (value.size() > 1 && value[1].kind == Kind::angles) {
    return std::nullopt;
  }
  if (!value.empty() && value[0].kind == Kind::parentheses) return "";
  if (value.empty() || value[0].kind != Kind::word || is(value[0], Source::elided))
    return std::nullopt;
  const std::string_view text = value[0].text;
  if (type.name == "pred") return text == "true" || text == "1" ? "true" : "false";
  if (!is_floating(type)) return std::string(text);
  // MLIR prints a float's bits when it is not finite, or when six digits would not give it back.
  double number = 0;
  if (std::uint64_t bits = 0; text.starts_with("0x")) {
    std::from_chars(text.data() + 2, text.data() + text.size(), bits, 16);
    number = float_from_bits(bits, type);
  } else {
    number = parse_decimal(text).value_or(0);
  }
  return float_text(number, type);
}

}  // namespace hbmfit::mlir
