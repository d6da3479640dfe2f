#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#ifdef __APPLE__  // where a library has no `environ`
#include <crt_externs.h>
#define environ (*_NSGetEnviron())
#endif

namespace hbmfit::probe {

// All that a child process wrote, and how it ended.
struct Captured {
  std::string output{};
  std::string errors{};
  std::optional<int> signal{};  // that ended it
  int start_error = 0;          // errno, if it could not be started
};

// Runs a command that is found on PATH, with `input` as its standard input, and waits for its end.
// Several threads may do so at once. Throws Error.
Captured run_captured(const std::vector<std::string>& command, std::string_view input);

// As exec takes them, with a null after the last. They point into `words`.
std::vector<char*> pointers_to(const std::vector<std::string>& words);

}  // namespace hbmfit::probe
