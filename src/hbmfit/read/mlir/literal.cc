#include "hbmfit/read/mlir/literal.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>

#include <fmt/core.h>

#include "hbmfit/read/mlir/terms.h"

namespace hbmfit::mlir {
namespace {

// MLIR prints a float's bits when it is not finite, or when six digits would not give it back.
double from_bits(std::uint64_t bits, ElementType type) {
  if (type.name == "f64") return std::bit_cast<double>(bits);
  if (type.name == "f32") return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (type.name == "bf16") return std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16U));
  if (type.name == "f8e5m2") bits <<= 8U;  // the top half of an f16
  if (type.name != "f16" && type.name != "f8e5m2") return std::numeric_limits<double>::quiet_NaN();
  const int exponent = static_cast<int>((bits >> 10U) & 31U);
  const auto fraction = static_cast<double>(bits & 1023U);
  const double special = fraction == 0 ? std::numeric_limits<double>::infinity()
                                       : std::numeric_limits<double>::quiet_NaN();
  const double size = exponent == 31  ? special
                      : exponent == 0 ? std::ldexp(fraction, -24)
                                      : std::ldexp(1024 + fraction, exponent - 25);
  return (bits & 0x8000U) != 0 ? -size : size;
}

}  // namespace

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
  double number = 0;
  if (std::uint64_t bits = 0; text.starts_with("0x")) {
    std::from_chars(text.data() + 2, text.data() + text.size(), bits, 16);
    number = from_bits(bits, type);
  } else {
    std::from_chars(text.data(), text.data() + text.size(), number);
  }
  return type.bits > 32 ? fmt::format("{}", number) : fmt::format("{}", static_cast<float>(number));
}

}  // namespace hbmfit::mlir
