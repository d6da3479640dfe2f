#include "hbmfit/base/bytes.h"

#include <array>
#include <cmath>

#include <fmt/core.h>

#include "hbmfit/base/decimal.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"

namespace hbmfit {
namespace {

constexpr double two_to_the_63 = 0x1p63;

[[noreturn]] void overflow() { throw Error("overflow: a size is past 2^63 bytes"); }

// log2 of the unit, which is in lower case.
std::optional<int> unit_shift(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 0;
  const std::size_t index = std::string_view("kmgtpe").find(unit.front());
  const std::string_view rest = unit.substr(1);
  if (index == std::string_view::npos) return std::nullopt;
  if (!rest.empty() && rest != "b" && rest != "i" && rest != "ib") return std::nullopt;
  return 10 * static_cast<int>(index + 1);
}

// Drops commas that separate thousands. "1,5" is ambiguous, and gives nothing.
std::optional<std::string> without_separators(std::string_view number) {
  const auto groups = split(number.substr(0, number.find('.')), ',');
  for (std::size_t i = 1; i < groups.size(); ++i) {
    if (groups[i].size() != 3 || groups[0].empty()) return std::nullopt;
  }
  std::string digits(number);
  std::erase(digits, ',');
  return digits;
}

}  // namespace

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) overflow();
  return result;
}

std::int64_t checked_subtract(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_sub_overflow(a, b, &result)) overflow();
  return result;
}

std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) overflow();
  return result;
}

std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return checked_multiply(ceil_divide(value, multiple), multiple);
}

Bytes scale(Bytes size, double factor) {
  if (factor == 1) return size;  // a double would lose the low bits of a very large size
  const double result = static_cast<double>(size.count) * factor;
  if (!(std::abs(result) < two_to_the_63)) overflow();
  return {std::llround(result)};
}

double ratio(Bytes part, Bytes whole) {
  return whole.count == 0 ? 0 : static_cast<double>(part.count) / static_cast<double>(whole.count);
}

std::string to_string(Bytes size) {
  constexpr std::array units = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (size > kib(-1) && size < kib(1)) return fmt::format("{} B", size.count);
  double value = static_cast<double>(size.count) / 1024;
  std::size_t unit = 0;
  for (; std::abs(value) >= 1023.95; ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}", value, unit < 2 ? 1 : 2, units.at(unit));
}

std::optional<PrintedSize> parse_size(std::string_view text) {
  text = trim(text);
  const std::size_t end = std::min(text.find_first_not_of("0123456789.,"), text.size());
  const auto number = without_separators(text.substr(0, end));
  const auto shift = unit_shift(lower(trim(text.substr(end))));
  if (!number || !shift) return std::nullopt;

  const std::size_t point = number->find('.');
  if (point == std::string::npos && *shift == 0) {
    const auto exact = parse_integer(*number);
    return exact ? std::optional(PrintedSize{{*exact}, {}}) : std::nullopt;
  }
  const auto units = parse_decimal(*number);
  if (!units) return std::nullopt;
  const double value = std::ldexp(*units, *shift);
  if (value >= two_to_the_63) return std::nullopt;

  // XLA cuts to the next unit down before it rounds, so the error can pass half a last digit.
  const auto decimals = point == std::string::npos ? 0 : number->size() - point - 1;
  const double slack = std::ldexp(0.6 / std::pow(10, static_cast<double>(decimals)), *shift);
  return PrintedSize{{std::llround(value)}, {std::llround(slack)}};
}

std::optional<std::int64_t> parse_typed_count(std::string_view text) {
  std::string plain = lower(trim(text));
  std::erase(plain, '_');
  for (const std::string_view power : {"2^", "2**"}) {
    if (!plain.starts_with(power)) continue;
    const std::int64_t exponent = parse_integer(plain.substr(power.size())).value_or(-1);
    if (exponent < 0 || exponent > 62) return std::nullopt;
    return std::int64_t{1} << exponent;
  }
  const int shift = plain.ends_with('k') ? 10 : plain.ends_with('m') ? 20 : 0;
  if (shift > 0) plain.pop_back();
  // "4.096" is 4096 in some countries, so only a lone zero may follow a point.
  if (plain.ends_with(".0")) plain.resize(plain.size() - 2);
  const auto digits = contains(plain, ".") ? std::nullopt : without_separators(plain);
  const auto count = digits ? parse_integer(*digits) : std::nullopt;
  if (!count || *count < 0 || *count > INT64_MAX >> shift) return std::nullopt;
  return *count << shift;
}

std::string_view to_string(Basis basis) {
  constexpr std::array names = {"read", "derived", "estimated"};
  return names.at(static_cast<std::size_t>(basis));
}

}  // namespace hbmfit
