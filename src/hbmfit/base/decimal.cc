#include "hbmfit/base/decimal.h"

#include <memory>
#include <system_error>

#include <absl/strings/charconv.h>

namespace hbmfit {

// Apple's std::from_chars reads only integers.
std::optional<double> parse_decimal(std::string_view text) {
  const std::string_view digits = text.substr(text.starts_with('-') ? 1 : 0);
  if (digits.starts_with("0x") || digits.starts_with("0X")) return std::nullopt;
  double value = 0;
  const char* const last = std::to_address(text.end());
  const auto [end, problem] = absl::from_chars(std::to_address(text.begin()), last, value);
  return problem == std::errc() && end == last ? std::optional(value) : std::nullopt;
}

}  // namespace hbmfit
