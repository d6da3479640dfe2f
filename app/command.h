#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

// Commands describe themselves as plain data, so that only main.cc includes CLI11's heavy header.
namespace hbmfit::app {

inline constexpr int exit_answered = 0;
inline constexpr int exit_check_failed = 1;
inline constexpr int exit_bad_input = 2;

struct Option {
  std::string name;  // "--top", "-o,--output", or "INPUT" for a positional argument
  // Empty for a flag that takes no value. Otherwise it is what --help shows, and decides what Tab
  // offers: alternatives parted by "|", and then ",..." for a list. One in lower case stands for
  // itself, and one in capitals may be a kind that completion.cc knows, such as FILE, HW or MODEL.
  std::string value_name;
  std::string help;  // whole sentences; zsh shows the first beside the name
  bool required = false;
  bool many = false;     // values at once
  bool repeats = false;  // with one value each time
  std::string group{};   // its heading in --help, if several commands share it
  bool hidden = false;   // from --help and Tab: it is parsed so that the command can refuse it
};

inline bool is_positional(const Option& option) { return !option.name.starts_with('-'); }

// The values given, by option name. A flag that was given has one value. The words that the parser
// does not see, a job to run or a framework's own options, are under "--".
using Arguments = std::map<std::string, std::vector<std::string>>;

inline std::optional<std::string> value_of(const Arguments& arguments, const std::string& name) {
  const auto found = arguments.find(name);
  return found == arguments.end() ? std::nullopt : std::optional(found->second.back());
}

struct Command {
  std::string name;
  std::string summary;    // one line
  std::string details{};  // a paragraph on each line
  std::string examples;
  std::vector<Option> options;
  int (*run)(const Arguments&);  // gives the exit status; throws Error on bad input
};

Command explain_command();
Command estimate_command();
Command plan_command();
Command fit_command();
Command diff_command();
Command cause_command();
Command list_command();
Command shape_command();
Command mesh_command();
Command devices_command();
Command run_command();
Command rehearse_command();
Command hlo_command();
Command inputs_command();
Command completion_command();

}  // namespace hbmfit::app
