#include "hbmfit/read/config/formulas.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include "hbmfit/base/decimal.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/read/config/key_table.h"

namespace hbmfit {
namespace {

// Past this, a double no longer holds every product of two sizes exactly.
constexpr std::int64_t most_in_formula = std::int64_t{1} << 31;

bool is_word_part(char c) { return is_letter(c) || is_digit(c) || contains("_.$", {&c, 1}); }

// Takes a word, a quoted text or an operator off the front.
std::string_view next_token(std::string_view& rest) {
  rest = trim(rest);
  if (rest.empty()) return rest;
  std::size_t length = 1;
  if (rest[0] == '\'')
    length = rest.find('\'', 1) + 1;
  else if (is_word_part(rest[0]))
    length = std::ranges::find_if_not(rest, is_word_part) - rest.begin();
  else if (rest.size() > 1 && contains("?? || && == != >=", rest.substr(0, 2)) && rest[1] != ' ')
    length = 2;
  const std::string_view token = rest.substr(0, length);
  rest.remove_prefix(length);
  return token;
}

std::optional<double> plain_number(const std::string& text) {
  if (const auto number = parse_decimal(text); number && std::isfinite(*number)) return number;
  const std::string word = lower(text);
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  return std::nullopt;
}

}  // namespace

std::vector<std::string> keys_named_in(std::string_view formula) {
  std::vector<std::string> keys;
  for (std::string_view token; !(token = next_token(formula)).empty();) {
    if ((is_letter(token[0]) || token[0] == '_') && !formula.starts_with('(') && token != "i" &&
        token != "in" && token != "null")
      keys.emplace_back(token);
  }
  return keys;
}

// Evaluates as it reads. What a condition rules out is read with `is_live` false, and has no value.
class Formulas::Parser {
 public:
  Parser(Formulas& owner, std::string_view formula) : owner_(owner), rest_(formula) { advance(); }

  Term whole() {
    Term term = choice(true);
    expect("");
    return term;
  }

  static bool is_true(const Term& term) {
    return !term.text.empty() && plain_number(term.text).value_or(1) != 0;
  }

 private:
  void advance() { token_ = next_token(rest_); }
  bool accept(std::string_view token) {
    if (token_ != token) return false;
    advance();
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token))
      throw std::logic_error(
          fmt::format("a formula lacks '{}' before '{}{}'", token, token_, rest_));
  }

  static Term truth(bool is_so) { return {is_so ? "1" : "0"}; }

  static double number_in(const Term& term) {
    const auto number = plain_number(term.text);
    if (number && (term.key.empty() || (*number >= 0 && *number <= most_in_formula)))
      return *number;
    return static_cast<double>(required_size({{term.key, term.text}}, {term.key}, most_in_formula));
  }

  static bool equal(const Term& a, const Term& b) {
    const auto number = plain_number(a.text);
    return number ? number == plain_number(b.text) : a.text == b.text;
  }

  static int strength_of(std::string_view op) {
    constexpr auto levels = std::to_array<std::string_view>(
        {" || ", " && ", " == != < >= in ", " ?? ", " + - ", " * / % "});
    const std::string spaced = fmt::format(" {} ", op);
    const auto* const level =
        std::ranges::find_if(levels, [&](std::string_view ops) { return contains(ops, spaced); });
    return level == levels.end() ? -1 : static_cast<int>(level - levels.begin());
  }

  static Term computed(std::string_view op, const Term& a, const Term& b) {
    if (op == "==" || op == "!=") return truth(equal(a, b) == (op == "=="));
    if (op == "in") {
      return truth(std::ranges::any_of(items_in(b.text),
                                       [&](const std::string& item) { return equal(a, {item}); }));
    }
    if (a.text.empty() || b.text.empty()) return a.text.empty() ? a : b;
    const double x = number_in(a);
    const double y = number_in(b);
    if (op == "<" || op == ">=") return truth((x < y) == (op == "<"));
    if (y == 0 && (op == "/" || op == "%")) return {};
    const double result = op == "+"   ? x + y
                          : op == "-" ? x - y
                          : op == "*" ? x * y
                          : op == "/" ? x / y
                                      : x - y * std::floor(x / y);
    return {fmt::format("{:.0f}", std::floor(result) + 0.0)};
  }

  Term choice(bool is_live) {
    Term condition = binary(0, is_live);
    if (!accept("?")) return condition;
    const bool is_so = is_true(condition);
    Term yes = choice(is_live && is_so);
    expect(":");
    Term no = choice(is_live && !is_so);
    return is_so ? yes : no;
  }

  Term binary(int least, bool is_live) {
    Term left = operand(is_live, false);
    for (int strength = 0; (strength = strength_of(token_)) >= least;) {
      const std::string_view op = token_;
      advance();
      if (op == "??" || op == "||" || op == "&&") {
        const bool settles = op == "??" ? !left.text.empty() : is_true(left) == (op == "||");
        Term right = binary(strength + 1, is_live && !settles);
        if (!settles) left = std::move(right);
      } else {
        const Term right = op == "in" ? operand(is_live, true) : binary(strength + 1, is_live);
        if (is_live) left = computed(op, left, right);
      }
    }
    return left;
  }

  Term called(std::string_view function, const Term& key) {
    if (key.text.empty()) return key;
    if (function == "count") return {std::to_string(items_in(key.text).size())};
    if (function == "length") return {std::to_string(key.text.size())};
    if (function == "product") {
      Term all{"1"};
      for (std::string& item : items_in(key.text))
        all = computed("*", all, {std::move(item), key.key});
      return all;
    }
    if (function != "letter") throw std::logic_error(fmt::format("no function {}", function));
    owner_.has_used_layer_ = true;
    return {key.text.substr(owner_.layer_ % key.text.size(), 1), key.key};
  }

  Term operand(bool is_live, bool is_list) {
    if (accept("!")) return truth(!is_true(operand(is_live, false)));
    if (accept("(")) {
      Term inner = choice(is_live);
      expect(")");
      return inner;
    }
    const std::string_view word = token_;
    if (word.empty()) expect("a value");
    advance();
    if (accept("(")) {
      const Term key = operand(is_live, true);
      expect(")");
      return called(word, key);
    }
    if (!is_live || word == "null") return {};
    if (word[0] == '\'') return {std::string(word.substr(1, word.size() - 2))};
    if (is_digit(word[0])) return {std::string(word)};
    if (word[0] == '$') return owner_.field(word);
    if (word != "i")
      return is_list ? owner_.whole_key(word) : owner_.item_of(owner_.whole_key(word));
    owner_.has_used_layer_ = true;
    return {std::to_string(owner_.layer_)};
  }

  Formulas& owner_;
  std::string_view rest_;
  std::string_view token_;
};

Formulas::Formulas(const Keys& given, const Keys& table, const Keys& names)
    : given_(given), table_(table), names_(names) {
  for (const auto& [path, value] : keys_under(given, "per_layer_config.")) {
    const std::size_t dot = path.find('.');
    const auto layer = parse_integer(path.substr(0, dot));
    if (!layer || dot == std::string::npos)
      throw Error("per_layer_config: its keys must be the numbers of layers");
    by_layer_[*layer][path.substr(dot + 1)] = value;
    changed_by_layer_.insert(path.substr(dot + 1));
  }
}

void Formulas::go_to_layer(std::int64_t layer) {
  layer_ = layer;
  in_this_layer_.clear();
}

Formulas::Term Formulas::whole_key(std::string_view name) {
  if (name == "per_layer_config") return {changed_by_layer_.empty() ? "" : "1"};
  std::vector<std::string> names = items_in(text_at(names_, {name}).value_or(""));
  names.emplace(names.begin(), name);
  has_used_layer_ |= std::ranges::any_of(
      names, [&](const std::string& each) { return changed_by_layer_.contains(each); });
  // A null in one place hides a value in those that follow it.
  for (const Keys* const keys : {&std::as_const(by_layer_[layer_]), &given_, &table_}) {
    bool is_there = false;
    for (const std::string& each : names) {
      const auto text = text_at(*keys, {each});
      if (text && *text != "-1" && *text != "[]") return {*text, each};
      is_there = is_there || keys->contains(each);
    }
    if (is_there) break;
  }
  return {.key = std::string(name)};
}

Formulas::Term Formulas::item_of(const Term& list) {
  if (!contains(list.text, ",") && !list.text.starts_with('[')) return list;
  const std::vector<std::string> items = items_in(list.text);
  // "128,256" is one size, as a person types it. No model's layers alternate so.
  if (items.size() == 2 && items[0].size() <= 3 && items[1].size() == 3 && is_digit(items[1][0]) &&
      items[0] != items[1])
    return list;
  if (items.empty()) return {.key = list.key};
  has_used_layer_ = true;
  return {items[layer_ % items.size()], list.key};
}

Formulas::Term Formulas::field(std::string_view name) {
  if (const auto known = constants_.find(name); known != constants_.end()) return known->second;
  if (const auto known = in_this_layer_.find(name); known != in_this_layer_.end()) {
    has_used_layer_ = true;
    return known->second;
  }
  const auto formula = table_.find(name);
  if (formula == table_.end()) throw std::logic_error(fmt::format("no formula for {}", name));
  const bool before = std::exchange(has_used_layer_, false);
  Term term = Parser(*this, formula->second).whole();
  (has_used_layer_ ? in_this_layer_ : constants_).emplace(name, term);
  has_used_layer_ |= before;
  return term;
}

Formulas::Term Formulas::value_of(std::string_view formula) {
  const bool is_field = formula.starts_with('$') && std::ranges::all_of(formula, is_word_part);
  Term term = is_field ? field(formula) : Parser(*this, formula).whole();
  if (term.key.empty()) term.key = formula.substr(is_field ? 1 : 0);
  return term;
}

std::optional<std::string> Formulas::text(std::string_view formula) {
  Term term = value_of(formula);
  return term.text.empty() ? std::nullopt : std::optional(std::move(term.text));
}

bool Formulas::flag(std::string_view formula) {
  const Term term = value_of(formula);
  return plain_number(term.text) ? Parser::is_true(term)
                                 : flag_at({{term.key, term.text}}, {term.key});
}

std::int64_t Formulas::size(std::string_view formula, std::int64_t most) {
  const Term term = value_of(formula);
  return Parser::is_true(term) ? required_size({{term.key, term.text}}, {term.key}, most) : 0;
}

std::int64_t Formulas::required(std::string_view formula, std::int64_t most) {
  const Term term = value_of(formula);
  return required_size({{term.key, term.text}}, {term.key}, most);
}

}  // namespace hbmfit
