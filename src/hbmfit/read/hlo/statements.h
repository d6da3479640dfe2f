#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "hbmfit/base/input.h"

namespace hbmfit::hlo {

// Cuts streamed text into statements: lines, joined while a bracket or a string is open. Only the
// current one is held, so a program is never in memory as text.
class Statements {
 public:
  explicit Statements(Stream& stream) : stream_(stream) {}

  // The next line that is not blank, trimmed. It lasts until the next call.
  std::optional<std::string_view> next_line();

  // The current line with those that continue it. Throws Error if it never closes.
  std::string_view whole_statement();

  // Throws Error with the line and column of `where`, which is within the current statement.
  [[noreturn]] void fail(std::string_view where, std::string_view problem) const;
  [[noreturn]] void fail_at_end(std::string_view expected) const;

  std::int64_t line_number() const { return line_; }

 private:
  bool read_more();
  void mend_line_ends(std::size_t from);

  Stream& stream_;
  std::string buffer_;
  std::string_view current_;  // the line, trimmed
  std::size_t start_ = 0;     // of the current line, in the buffer
  std::size_t end_ = 0;       // and just past it
  std::int64_t line_ = 1;
  std::int64_t lines_in_statement_ = 0;
  std::int64_t bytes_read_ = 0;
  std::optional<bool> has_bare_returns_;  // as its line ends; known once the first line has ended
};

}  // namespace hbmfit::hlo
