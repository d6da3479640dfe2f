#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "command.h"

// Completion in bash and zsh. At each Tab, the script that `hbmfit completion` prints runs
// `hbmfit __complete WORD...`, so the answers always follow the commands' own definitions.
namespace hbmfit::app {

inline constexpr std::string_view completion_request = "__complete";

// `words` are those after "hbmfit", up to the cursor; the last is the one to complete, and may be
// empty. The answer's first line says what the shell should add by itself: "files", "folders",
// "commands" or "nothing". Each later line is a whole word, perhaps with a tab and a description.
std::string completions(std::vector<std::string> words, const std::vector<Command>& commands);

}  // namespace hbmfit::app
