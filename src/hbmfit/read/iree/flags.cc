#include "hbmfit/read/iree/flags.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <span>
#include <utility>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/read/iree/npy.h"
#include "hbmfit/tensor/shape.h"

namespace hbmfit {
namespace {

// The bits that an element takes in a buffer; nothing if IREE has no such type.
std::optional<std::int64_t> bits_of(std::string_view element) {
  if (element == "i1") return 8;
  for (const std::string_view name :
       {"f8E5M2", "f8E4M3FN", "f8E5M2FNUZ", "f8E4M3FNUZ", "f8E8M0FNU"}) {
    if (element == name) return 8;
  }
  for (const std::string_view prefix : {"i", "si", "ui", "f", "bf", "cf"}) {
    const auto bits =
        element.starts_with(prefix) ? parse_integer(element.substr(prefix.size())) : std::nullopt;
    if (bits > 0 && bits < 256) return bits;
  }
  return std::nullopt;
}

// As C's functions do, IREE reads as much of a number as it can, and ignores the rest.
bool starts_with_number(const std::string& text, bool is_float) {
  char* end = nullptr;
  if (is_float) {
    std::strtod(text.c_str(), &end);
  } else {
    std::strtoll(text.c_str(), &end, 0);
  }
  return end != text.c_str();
}

std::string element_problem(const std::string& value, std::string_view element, std::int64_t bits) {
  const bool is_float = element.starts_with('f') || element.starts_with("bf");
  if (element == "i1" || element.starts_with("cf")) {
    const bool is_hex = value.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos;
    if (is_hex && std::ssize(value) * 4 == bits) return {};
    return fmt::format("IREE takes a value of {} as {} hexadecimal digits, and {} is not.", element,
                       bits / 4, value);
  }
  if (!starts_with_number(value, is_float)) return fmt::format("{} is not a number.", value);
  if (is_float || bits > 16) return {};
  const std::int64_t half = std::int64_t{1} << (bits - 1);
  const std::int64_t number = std::strtoll(value.c_str(), nullptr, 0);
  if (number >= (element.starts_with('u') ? 0 : -half) &&
      number < (element.starts_with('s') ? half : 2 * half))
    return {};
  return fmt::format("{} is outside the range of {}.", value, element);
}

std::int64_t bytes_of(const Port& tensor) {
  return ceil_divide(checked_multiply(product(tensor.dims), bits_of(tensor.element).value_or(8)),
                     8);
}

// `2x3xf32=1 2 3 4 5 6`
void read_tensor(std::string_view text, InputFlag& flag) {
  const std::size_t equals = text.find('=');
  if (equals != std::string_view::npos) flag.values = text.substr(equals + 1);
  const std::vector<std::string_view> parts = split(text.substr(0, equals), 'x');
  flag.port = {.kind = Port::Kind::tensor, .element = std::string(parts.back())};
  for (const std::string_view part : std::span(parts).first(parts.size() - 1)) {
    if (part.empty() && parts.size() == 2) continue;
    const std::int64_t size = parse_integer(part).value_or(-1);
    flag.port.dims.push_back(size < 0 ? 1 : size);
    if (size < 0) flag.problem = fmt::format("'{}' is not a size.", part);
  }
  if (flag.problem.empty() && !bits_of(flag.port.element))
    flag.problem = fmt::format("'{}' is not a type of IREE's, such as f32 or i64.", parts.back());
  if (flag.problem.empty()) flag.problem = values_problem(flag.values, flag.port);
  if (!flag.problem.empty() || !flag.values.starts_with('@')) return;
  std::error_code ignored;
  if (flag.values.ends_with(".npy")) {
    flag.caution = fmt::format(
        "After a type, a file is read as raw bytes, header and all. Pass {} alone.", flag.values);
  } else if (std::cmp_greater(std::filesystem::file_size(flag.values.substr(1), ignored),
                              bytes_of(flag.port))) {
    flag.caution = "The file is longer than this tensor, and only its start is read.";
  }
}

class FlagReader {
 public:
  void add(std::string_view text) {
    InputFlag flag{std::string(text)};
    text = trim(text);
    if (text.size() > 1 && text.starts_with('"') && text.ends_with('"'))
      text = text.substr(1, text.size() - 2);
    try {
      if (text.starts_with('@') || text.starts_with('+') || text.starts_with('*'))
        return add_arrays(text);
      if (text.starts_with('&')) {
        read_tensor(text.substr(1), flag);
        flag.port.kind = Port::Kind::reference;  // a buffer with no shape
      } else if (text.ends_with(".npy") && !contains(text, "=")) {
        flag.problem = fmt::format("A file needs an @ before it: @{}.", text);
      } else if (contains_any(text, {"x", "="}) && !starts_hexadecimal(text)) {
        read_tensor(text, flag);
      } else if (bits_of(text)) {
        flag.port = {.kind = Port::Kind::tensor, .element = std::string(text)};
        flag.problem = "A scalar needs an = after its type.";
      } else if (text != "(null)" && text != "(ignored)") {
        flag.port.kind = Port::Kind::number;
        flag.values = text;
      }
    } catch (const Error& error) {
      flag.port = {};
      flag.problem = fmt::format("It cannot be read: {}.", error.what());
    }
    flags_.push_back(std::move(flag));
  }

  std::vector<InputFlag> take() { return std::move(flags_); }

 private:
  // `0x10` is a number, and `0x2xf32` and `0xf32` are empty tensors.
  static bool starts_hexadecimal(std::string_view text) {
    return text.starts_with("0x") && !contains_any(text.substr(2), {"x", "="}) &&
           !bits_of(text.substr(2));
  }

  // `@` is the first array of a file, `+` the next and `*` all that remain.
  void add_arrays(std::string_view text) {
    const std::string path(text.substr(1));
    if (!path.ends_with(".npy"))
      throw Error(fmt::format("only an .npy file has its own shape; write SHAPExTYPE=@{}", path));
    auto& [arrays, next] = files_[path];
    if (arrays.empty()) arrays = read_npy(*open_file(path));
    if (text.starts_with('@')) next = 0;
    if (next == arrays.size() && !text.starts_with('*')) throw Error("it has no more arrays");
    while (next < arrays.size()) {
      flags_.push_back({.text = text.starts_with('*') ? "+" + path : std::string(text),
                        .port = arrays[next++],
                        .is_from_npy = true});
      if (!text.starts_with('*')) break;
    }
  }

  std::vector<InputFlag> flags_;
  std::map<std::string, std::pair<std::vector<Port>, std::size_t>> files_;
};

}  // namespace

std::vector<InputFlag> read_input_flags(const std::vector<std::string>& texts) {
  FlagReader reader;
  for (const std::string& text : texts) reader.add(text);
  return reader.take();
}

std::string values_problem(std::string_view values, const Port& tensor) {
  if (values.starts_with('@')) {
    std::error_code problem;
    const auto size = std::filesystem::file_size(values.substr(1), problem);
    if (problem) return fmt::format("{} cannot be read: {}.", values.substr(1), problem.message());
    if (std::cmp_greater_equal(size, bytes_of(tensor))) return {};
    return fmt::format("{} has {} bytes, and this tensor takes {}.", values.substr(1), size,
                       bytes_of(tensor));
  }
  std::string spaced(values);
  std::ranges::replace_if(
      spaced, [](char c) { return is_space(c) || contains(",[]", {&c, 1}); }, ' ');
  std::int64_t count = 0;
  for (const std::string_view value : split(spaced, ' ')) {
    if (value.empty()) continue;
    ++count;
    std::string problem =
        element_problem(std::string(value), tensor.element, bits_of(tensor.element).value_or(8));
    if (!problem.empty()) return problem;
  }
  if (count <= 1 || count == product(tensor.dims)) return {};
  return fmt::format("It has {} values, where its shape takes {}, or one for them all.", count,
                     product(tensor.dims));
}

std::string number_problem(const std::string& text, const Port& number) {
  if (starts_with_number(text, number.element.starts_with('f'))) return {};
  return fmt::format("This argument is a plain {}, so give the number alone.", number.element);
}

}  // namespace hbmfit
