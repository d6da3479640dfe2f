#include "hbmfit/frameworks/choice.h"

#include <cmath>

#include <fmt/core.h>

#include "hbmfit/base/bytes.h"
#include "hbmfit/base/decimal.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"

namespace hbmfit {

void refuse_unknown(std::string_view what, std::string_view word,
                    const std::vector<std::string>& names) {
  const std::vector<std::string> close = nearest(word, names);
  throw Error(fmt::format("unknown {} '{}'; {}", what, printable(word.substr(0, 80)),
                          close.empty() ? "choose " + join_words(names, "or")
                                        : "did you mean " + join_words(close, "or") + "?"));
}

std::int64_t parse_whole(std::string_view text, std::int64_t most) {
  const auto count = parse_typed_count(text);
  if (!count || *count < 1 || *count > most) {
    throw Error(fmt::format("'{}' is not a whole number from 1 to {}",
                            printable(text.substr(0, 80)), most));
  }
  return *count;
}

double parse_positive(std::string_view text) {
  text = trim(text);
  const double number = parse_decimal(text).value_or(0);
  if (!std::isfinite(number) || number <= 0) {
    throw Error(fmt::format("'{}' is not a number above 0", printable(text.substr(0, 80))));
  }
  return number;
}

ElementType parse_dtype(std::string_view text) {
  const std::string name = lower(trim(text.substr(text.rfind('.') + 1)));  // "jnp.bfloat16"
  const bool is_fp8 = name == "fp8" || name == "f8" || name == "fp8_e4m3";
  const auto type = find_element_type(is_fp8 ? "f8e4m3fn" : name == "fp8_e5m2" ? "f8e5m2" : name);
  if (!type || type->name == "pred" || type->bits < 2 || (!is_floating(*type) && type->bits > 8))
    refuse_unknown("type", text, {"f32", "bf16", "f16", "f8e4m3fn", "s8", "f4e2m1fn", "s4"});
  return *type;
}

std::string with_commas(std::int64_t count) {
  std::string digits = std::to_string(count);
  for (std::int64_t at = std::ssize(digits) - 3; at > (count < 0 ? 1 : 0); at -= 3)
    digits.insert(at, ",");
  return digits;
}

bool parse_flag(std::string_view text) {
  const std::string word = lower(trim(text));
  if (word == "true" || word == "1" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "0" || word == "no" || word == "off") return false;
  refuse_unknown("value", text, {"true", "false"});
}

}  // namespace hbmfit
