#pragma once

#include <optional>
#include <string_view>

namespace hbmfit {

// The number that the whole of `text` spells, in any locale: "-1.5", "2e-3", "inf" or "nan".
// Nothing if it has a blank or a leading plus, is hexadecimal, or is beyond a double's range.
std::optional<double> parse_decimal(std::string_view text);

}  // namespace hbmfit
