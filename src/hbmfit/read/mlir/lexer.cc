#include "hbmfit/read/mlir/lexer.h"

#include <algorithm>
#include <utility>

#include "hbmfit/base/text.h"

namespace hbmfit::mlir {
namespace {

bool is_in_name(char c) { return is_letter(c) || is_digit(c) || c == '_' || c == '.' || c == '$'; }

bool is_shaped_type(std::string_view word) {
  return word == "tensor" || word == "tuple" || word == "complex" || word == "memref" ||
         word == "vector";
}

}  // namespace

std::string_view Lexer::ahead() {
  while (!rest_.empty()) {
    if (is_space(rest_.front())) {
      is_at_line_start_ = is_at_line_start_ || rest_.front() == '\n';
      rest_.remove_prefix(1);
    } else if (rest_.starts_with("//")) {
      skip_line();
    } else {
      break;
    }
  }
  return rest_;
}

void Lexer::skip_line() { rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size())); }

std::size_t Lexer::end_of_name(std::size_t end, bool has_dashes) const {
  while (is_in_name(at(end)) || (has_dashes && at(end) == '-' && at(end + 1) != '>')) ++end;
  return end;
}

std::size_t Lexer::end_of_number() const {
  const std::size_t end = end_of_name(1, false);
  const bool has_signed_exponent =
      lower(at(end - 1)) == 'e' && (at(end) == '+' || at(end) == '-') && is_digit(at(end + 1));
  return has_signed_exponent ? end_of_name(end + 1, false) : end;
}

std::size_t Lexer::end_of_string(std::size_t start) const {
  for (std::size_t end = start + 1; end < rest_.size() && rest_[end] != '\n'; ++end) {
    if (rest_[end] == '"') return end + 1;
    if (rest_[end] == '\\') ++end;
  }
  source_->fail(rest_.substr(start), "this string does not close");
}

std::size_t Lexer::end_of_angles(std::size_t start) const {
  std::size_t depth = 0;
  for (std::size_t end = start; end < rest_.size(); ++end) {
    const char c = rest_[end];
    if (c == '"') end = end_of_string(end) - 1;
    if (c == '<') ++depth;
    if (c == '>' && rest_[end - 1] != '-' && --depth == 0) return end + 1;
  }
  source_->fail(rest_.substr(start), "this < does not close");
}

Token Lexer::next() {
  ahead();
  Token token{.starts_line = std::exchange(is_at_line_start_, false)};
  const char c = at(0);
  std::size_t end = std::min<std::size_t>(1, rest_.size());
  if (is_letter(c) || c == '_') {
    end = end_of_name(1, false);
    token.kind = at(end) == '<' && is_shaped_type(rest_.substr(0, end)) ? Kind::type : Kind::word;
  } else if (c == '%') {
    token.kind = Kind::value;
    end = end_of_name(1, true);
    if (at(end) == '#') end = end_of_name(end + 1, false);
  } else if (is_digit(c) || (c == '-' && is_digit(at(1)))) {
    token.kind = Kind::word;
    end = end_of_number();
  } else if (c == '"') {
    token.kind = Kind::string;
    end = end_of_string(0);
  } else if (c == '#' || c == '!' || c == '@' || c == '^') {
    token.kind = c == '#'   ? Kind::word
                 : c == '!' ? Kind::type
                 : c == '@' ? Kind::symbol
                            : Kind::label;
    end = c == '@' && at(1) == '"' ? end_of_string(1) : end_of_name(1, true);
  } else if (const std::string_view pair = rest_.substr(0, 2);
             pair == "->" || pair == "=>" || pair == "::" || pair == "<=") {
    end = 2;
  }
  if (token.kind == Kind::type && at(end) == '<') end = end_of_angles(end);
  token.text = rest_.substr(0, end);
  rest_.remove_prefix(end);
  return token;
}

}  // namespace hbmfit::mlir
