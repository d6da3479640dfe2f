#include "hbmfit/read/mlir/terms.h"

#include <algorithm>
#include <charconv>

#include "hbmfit/base/limits.h"
#include "hbmfit/base/text.h"

namespace hbmfit::mlir {
namespace {

std::optional<unsigned> hex_byte(std::string_view text) {
  unsigned byte = 0;
  if (text.size() < 2) return std::nullopt;
  const char* const end = text.data() + 2;
  if (std::from_chars(end - 2, end, byte, 16).ptr != end) return std::nullopt;
  return byte;
}

bool is_key(const Term& term, std::string_view key) {
  return term.kind == Kind::string ? term.text.substr(1, term.text.size() - 2) == key
                                   : term.kind == Kind::word && term.text == key;
}

Terms until(Terms terms, std::string_view mark) {
  return {terms.begin(), std::ranges::find(terms, mark, &Term::text)};
}

void gather_integers(const Document& document, Terms terms, std::vector<std::int64_t>& integers) {
  for (const Term& term : terms) {
    if (term.kind == Kind::brackets) {
      gather_integers(document, term.inside(), integers);
    } else if (is(term, "true") || is(term, "false")) {
      integers.push_back(is(term, "true") ? 1 : 0);
    } else if (const auto integer = parse_integer(term.text)) {
      integers.push_back(*integer);
    } else if (term.kind != Kind::punctuation) {
      document.fail(term.text, "expected an integer");
    }
  }
}

// Past a hundred elements MLIR prints bytes, least significant first.
std::vector<std::int64_t> hex_integers(const Document& document, std::string_view string) {
  constexpr std::size_t digits = 16;
  std::vector<std::int64_t> integers;
  if (!string.starts_with("\"0x") || (string.size() - 4) % digits != 0)
    document.fail(string, "expected 64-bit integers");
  for (std::size_t at = 3; at + digits < string.size(); at += digits) {
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < digits; i += 2)
      bits |= std::uint64_t{hex_byte(string.substr(at + i)).value_or(0)} << (4 * i);
    integers.push_back(static_cast<std::int64_t>(bits));
  }
  return integers;
}

void gather_uses(const Document& document, Terms terms, Uses& uses) {
  for (const Terms item : items_of(terms)) {
    if (item.size() > 2 && item[0].kind == Kind::value && is(item[1], ":")) {
      uses.arguments.push_back(argument_of(document, item));
      continue;
    }
    const bool binds = item.size() > 2 && item[0].kind == Kind::value && is(item[1], "=");
    if (binds) uses.arguments.push_back({item[0].text});
    for (const Term& term : item.subspan(binds ? 2 : 0)) {
      if (term.kind == Kind::value) uses.operands.push_back(term.text);
    }
  }
}

}  // namespace

std::string_view text_of(Terms terms) {
  if (terms.empty()) return {};
  return {terms.front().text.begin(), terms.back().text.end()};
}

std::vector<Terms> items_of(Terms terms) {
  std::vector<Terms> items;
  while (!terms.empty()) {
    items.push_back(until(terms, ","));
    terms = terms.subspan(std::min(items.back().size() + 1, terms.size()));
  }
  return items;
}

const Term* first_of(Terms terms, Kind kind) {
  const auto found = std::ranges::find(terms, kind, &Term::kind);
  return found == terms.end() ? nullptr : &*found;
}

Terms inside_first(Terms terms, Kind kind) {
  const Term* const group = first_of(terms, kind);
  return group == nullptr ? Terms() : group->inside();
}

Terms after(Terms terms, std::string_view mark) {
  return terms.subspan(std::min(until(terms, mark).size() + 1, terms.size()));
}

std::string unquoted(std::string_view text) {
  if (text.starts_with('@')) text.remove_prefix(1);
  if (text.size() < 2 || text.front() != '"') return std::string(text);
  text = text.substr(1, text.size() - 2);
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\\' || at + 1 == text.size()) {
      plain += text[at];
    } else if (const auto byte = hex_byte(text.substr(++at))) {
      plain += static_cast<char>(*byte);
      ++at;
    } else {
      plain += text[at] == 'n' ? '\n' : text[at] == 't' ? '\t' : text[at];
    }
  }
  return plain;
}

std::optional<Terms> entry_of(Terms dictionary, std::string_view key) {
  for (std::size_t at = 0; at < dictionary.size(); ++at) {
    if (!is_key(dictionary[at], key)) continue;
    const bool is_last = at + 1 == dictionary.size();
    if (!is_last && is(dictionary[at + 1], "=")) return until(dictionary.subspan(at + 2), ",");
    if ((at == 0 || is(dictionary[at - 1], ",")) && (is_last || is(dictionary[at + 1], ",")))
      return dictionary.subspan(at, 1);
  }
  return std::nullopt;
}

std::optional<Terms> attribute_of(const Document& document, const Operation& operation,
                                  std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (const auto value = entry_of(operation.terms, name)) return document.resolve(*value);
    for (const Term& term : operation.terms) {
      const bool has_properties = term.kind == Kind::angles && term.count == 1;
      const Term& group = has_properties ? *term.first : term;
      if (group.kind != Kind::braces) continue;
      if (const auto value = entry_of(group.inside(), name)) return document.resolve(*value);
    }
  }
  return std::nullopt;
}

std::string enumerator_of(Terms value) {
  while (value.size() > 1 && value[1].kind == Kind::angles && value[1].count > 0)
    value = value[1].inside().last(1);
  if (!value.empty() && value[0].kind == Kind::angles) value = value[0].inside();
  return value.empty() ? "" : unquoted(value[0].text);
}

std::vector<std::int64_t> integers_of(const Document& document, Terms value) {
  std::vector<std::int64_t> integers;
  if (value.size() < 2 || value[1].kind != Kind::angles) {
    gather_integers(document, value.first(std::min<std::size_t>(1, value.size())), integers);
    return integers;
  }
  const Terms inside = value[1].inside();
  if (inside.size() == 1 && inside[0].kind == Kind::string)
    return hex_integers(document, inside[0].text);
  gather_integers(document, is(value[0], "array") ? after(inside, ":") : inside, integers);
  const Term* const type = first_of(value, Kind::type);
  if (inside.size() != 1 || inside[0].kind != Kind::word || type == nullptr || integers.empty())
    return integers;
  std::int64_t count = 1;  // one number stands for them all
  for (const std::int64_t size : integers_in(type->text.substr(0, type->text.rfind('i')))) {
    if (size > limits::devices || count * size > limits::devices)
      document.fail(type->text, "expected a shorter list");
    count *= size;
  }
  integers.resize(count, integers[0]);
  return integers;
}

Argument argument_of(const Document& document, Terms item) {
  Argument argument;
  if (item.size() > 1 && item[0].kind == Kind::value) {
    argument.name = item[0].text;
    item = item.subspan(2);
  }
  if (const Terms type = document.resolve(item); !type.empty()) argument.type = type[0].text;
  argument.attributes = inside_first(item, Kind::braces);
  argument.location = inside_first(item, Kind::location);
  return argument;
}

Uses uses_of(const Document& document, const Operation& operation) {
  Uses uses;
  for (const Term& term : operation.terms) {
    if (term.kind == Kind::value) uses.operands.push_back(term.text);
    if (term.kind == Kind::parentheses) gather_uses(document, term.inside(), uses);
  }
  return uses;
}

ValueName value_name(std::string_view text) {
  const std::size_t hash = text.find('#');
  if (hash == std::string_view::npos) return {text};
  return {text.substr(0, hash), parse_integer(text.substr(hash + 1)).value_or(-1)};
}

std::int64_t result_count(const Operation& operation) {
  std::int64_t count = 0;
  for (const ResultGroup& group : operation.results) count += group.count;
  return count;
}

std::string_view mnemonic_of(const Operation& operation) {
  return operation.name.substr(operation.name.find('.') + 1);
}

}  // namespace hbmfit::mlir
