#pragma once

#include <string_view>

#include "hbmfit/read/mlir/syntax.h"

namespace hbmfit::mlir {

// A bracket is punctuation here. At the end of the file, the text is empty.
struct Token {
  Kind kind = Kind::punctuation;
  std::string_view text{};
  bool starts_line = false;

  bool is(std::string_view mark) const { return kind == Kind::punctuation && text == mark; }
};

// Copy it to look ahead.
class Lexer {
 public:
  explicit Lexer(const Source& source) : source_(&source), rest_(source.text()) {}

  // Throws Error if a string or a type does not close.
  Token next();

  // The text from the next token on.
  std::string_view ahead();

  void skip_line();

 private:
  std::size_t end_of_name(std::size_t end, bool has_dashes) const;
  std::size_t end_of_number() const;
  std::size_t end_of_string(std::size_t start) const;
  std::size_t end_of_angles(std::size_t start) const;
  char at(std::size_t place) const { return place < rest_.size() ? rest_[place] : '\0'; }

  const Source* source_;
  std::string_view rest_;
  bool is_at_line_start_ = true;
};

}  // namespace hbmfit::mlir
