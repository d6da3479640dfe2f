#include "hbmfit/read/iree/values.h"

#include <algorithm>
#include <limits>

#include "hbmfit/base/bytes.h"
#include "hbmfit/base/text.h"

namespace hbmfit::iree {
namespace {

using namespace mlir;
using Number = std::optional<std::int64_t>;

// Of `i32`; `index` counts as 64.
int width_of(const Term& type) {
  const Number bits = type.text.starts_with('i') ? parse_integer(type.text.substr(1)) : 64;
  return static_cast<int>(std::clamp<std::int64_t>(bits.value_or(64), 1, 64));
}

// Numbers are held with their sign, but for i1, which is 0 or 1.
std::int64_t narrowed(std::uint64_t bits, int width) {
  if (width == 1) return static_cast<std::int64_t>(bits & 1U);
  return static_cast<std::int64_t>(bits << (64 - width)) >> (64 - width);
}

std::uint64_t without_sign(std::int64_t number, int width) {
  return static_cast<std::uint64_t>(number) << (64 - width) >> (64 - width);
}

Number compare(std::string_view predicate, std::int64_t a, std::int64_t b) {
  const bool is_less =
      predicate.starts_with('u') ? without_sign(a, 64) < without_sign(b, 64) : a < b;
  if (predicate == "eq" || predicate == "ne") return (a == b) == (predicate == "eq") ? 1 : 0;
  if (a == b) return predicate.ends_with('e') ? 1 : 0;
  return is_less == contains(predicate, "l") ? 1 : 0;
}

Number divide(std::string_view name, std::int64_t a, std::int64_t b) {
  if (b == 0 || (b == -1 && a == std::numeric_limits<std::int64_t>::min())) return std::nullopt;
  const bool is_inexact = a % b != 0;
  const bool is_negative = (a < 0) != (b < 0);
  if (name.starts_with("rem")) return a % b;
  if (name.starts_with("ceil")) return a / b + (is_inexact && !is_negative ? 1 : 0);
  return a / b - (name.starts_with("floor") && is_inexact && is_negative ? 1 : 0);
}

// Sizes are of type `index`, and one that passes 2^63 is an error rather than a small number.
Number combine(std::string_view name, std::int64_t a, std::int64_t b, const Term& type) {
  const int width = width_of(type);
  const std::uint64_t x = without_sign(a, width);
  const std::uint64_t y = without_sign(b, width);
  const bool is_size = is(type, "index");
  if (name == "addi") return is_size ? checked_add(a, b) : narrowed(x + y, width);
  if (name == "muli") return is_size ? checked_multiply(a, b) : narrowed(x * y, width);
  if (name == "subi") return narrowed(x - y, width);
  if (name == "andi") return a & b;
  if (name == "ori") return a | b;
  if (name == "xori") return a ^ b;
  if (name == "shli" && y < 64) return narrowed(x << y, width);
  if (name == "shrui" && y < 64) return narrowed(x >> y, width);
  if (name == "shrsi" && y < 64) return a >> y;
  if (name == "maxsi" || name == "maxui" || name == "range.max") return std::max(a, b);
  if (name == "minsi" || name == "minui" || name == "range.min") return std::min(a, b);
  if (name == "align" && a >= 0 && b > 0) return round_up(a, b);
  if (name.ends_with('i') && contains_any(name, {"div", "rem"})) return divide(name, a, b);
  return std::nullopt;
}

Value constant(Terms terms) {
  if (is(terms[0], "true") || is(terms[0], "false")) return {is(terms[0], "true") ? 1 : 0};
  return {terms.back().text.starts_with('i') ? parse_integer(terms[0].text) : std::nullopt};
}

// `%a : i32 to i64`
Number cast(std::string_view name, Number number, Terms terms) {
  if (!number || terms.size() < 3) return std::nullopt;
  const int from = name.ends_with("ui") ? width_of(terms[terms.size() - 3]) : 64;
  return narrowed(without_sign(*number, from), width_of(terms.back()));
}

}  // namespace

Value Frame::operator[](std::string_view name) const {
  const auto found = values_.find(value_name(name));
  return found == values_.end() ? Value() : found->second;
}

std::vector<Value> Frame::values_in(Terms terms) const {
  std::vector<Value> values;
  for (const Term& term : terms) {
    if (term.kind == Kind::value) values.push_back((*this)[term.text]);
  }
  return values;
}

Value Frame::first_in(Terms terms) const {
  const Term* const term = first_of(terms, Kind::value);
  return term == nullptr ? Value() : (*this)[term->text];
}

void Frame::bind_results(const Operation& operation, const std::vector<Value>& values) {
  auto next = values.begin();
  for (const auto& [name, count] : operation.results) {
    for (std::int64_t i = 0; i < count; ++i) {
      if (next != values.end()) {
        values_[{name, i}] = *next++;
      } else if (values_.erase({name, i}) == 0) {
        break;
      }
    }
  }
}

std::vector<Value> evaluate(const Operation& operation, const Frame& frame) {
  const std::string_view name = mnemonic_of(operation);
  const Terms terms = operation.terms;
  if (terms.empty() || operation.results.empty()) return {};
  if (operation.name == "arith.constant") return {constant(terms)};
  if (name == "buffer.constant") {
    const Term* const text = first_of(after(terms, "="), Kind::string);
    return {{.text = text == nullptr ? "" : text->text}};
  }
  std::vector<Value> operands = frame.values_in(terms);
  if (name == "assume.int" || name == "optimization_barrier" || name.ends_with("workload.ordinal"))
    return operands;
  if (operands.empty() || !(operation.name.starts_with("arith.") || name == "align" ||
                            name == "range.min" || name == "range.max"))
    return {};
  Number number = operands[0].number;
  if (name == "select" && operands.size() == 3) {
    if (number) return {operands[*number != 0 ? 1 : 2]};
    return {operands[1].buffer != no_id ? operands[1] : Value()};
  }
  if (name.starts_with("index_cast") || name == "extui" || name == "extsi" || name == "trunci")
    return {{cast(name, number, terms)}};
  if (operands.size() == 1 && !name.starts_with("range.")) return {};
  for (const Value& other : std::span(operands).subspan(1)) {
    if (!number || !other.number) return {};
    number = name == "cmpi" ? compare(terms[0].text, *number, *other.number)
                            : combine(name, *number, *other.number, terms.back());
  }
  return {{number}};
}

}  // namespace hbmfit::iree
