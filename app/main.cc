#include <algorithm>
#include <array>
#include <exception>
#include <filesystem>
#include <new>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "command.h"
#include "completion.h"
#include "hbmfit/api/version.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/secrets.h"
#include "hbmfit/base/text.h"
#include "heap.h"
#include "help.h"
#include "job_options.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

void declare(CLI::App& parser, const Option& option) {
  CLI::Option* const added =
      option.value_name.empty() ? parser.add_flag(option.name) : parser.add_option(option.name);
  if (option.many) added->expected(1, -1)->allow_extra_args();
  if (option.repeats) added->take_all();
  if (option.required) added->required();
}

// A command's name with nothing for it to work on stands for a file or folder of that name.
bool names_an_input(const std::vector<std::string>& words) {
  const auto is_commands = [](const std::string& word) {
    return word == "--" || word == "-h" || word == "--help" || word.starts_with("--root");
  };
  const bool has_paste = words.size() > 1 && !words[1].starts_with("--");
  std::error_code ignored;
  constexpr std::array newer = {"devices",  "estimate", "plan",   "fit",
                                "rehearse", "hlo",      "inputs", "completion"};
  return (words.front() == "run" || (std::ranges::count(newer, words.front()) > 0 && !has_paste)) &&
         std::ranges::none_of(words, is_commands) &&
         std::filesystem::exists(words.front(), ignored);
}

// `explain` may be left out. A first word that is no file and nearly a command is a slip instead.
void supply_command(std::vector<std::string>& words, const std::vector<Command>& commands) {
  if (words.empty()) words.emplace_back(standard_input_is_terminal() ? "--help" : "explain");
  if (words.front() == "help") words = {words.size() > 1 ? words[1] : "--help", "--help"};
  if (names_an_input(words)) words.insert(words.begin(), "explain");
  const std::string first = words.front();
  std::vector<std::string> names;
  names.reserve(commands.size());
  for (const Command& command : commands) names.push_back(command.name);
  if (std::ranges::count(names, first) > 0 || first == "-h" || first == "--help" ||
      first == "--version") {
    return;
  }
  std::error_code ignored;
  const auto close = nearest(first, names, 1);
  if (!close.empty() && std::ranges::all_of(first, is_letter) &&
      !std::filesystem::exists(first, ignored)) {
    throw Error(fmt::format("{}: no such command or file; did you mean {}?", first, close.front()));
  }
  words.insert(words.begin(), "explain");
}

int run_main(std::vector<std::string> words) {
  const std::vector<Command> commands = {
      explain_command(),  estimate_command(), plan_command(),      fit_command(),
      rehearse_command(), diff_command(),     shape_command(),     mesh_command(),
      devices_command(),  run_command(),      cause_command(),     list_command(),
      inputs_command(),   hlo_command(),      completion_command()};
  if (!words.empty() && words.front() == completion_request) {
    print(completions({words.begin() + 1, words.end()}, commands));
    return exit_answered;
  }
  CLI::App parser("", "hbmfit");
  parser.set_version_flag("--version", fmt::format("hbmfit {}", version()));
  parser.require_subcommand(1);
  for (const Command& command : commands) {
    CLI::App* const subparser = parser.add_subcommand(command.name);
    for (const Option& option : command.options) declare(*subparser, option);
  }

  supply_command(words, commands);
  const std::string name = words.front();
  Arguments arguments;
  // A job's words are kept from the parser, which would split "[a,b]".
  if (const auto mark = std::ranges::find(words, "--");
      (name == "run" || name == "rehearse") && mark != words.end()) {
    arguments["--"].assign(mark + 1, words.end());
    words.erase(mark, words.end());
  }
  if (name == "estimate" || name == "plan" || name == "fit") {
    if (auto flags = take_iree_flags(words); !flags.empty()) arguments["--iree"] = std::move(flags);
  }
  if (name == "estimate" || name == "plan" || name == "explain") {
    if (auto dotted = take_dotted_options(words); !dotted.empty())
      arguments["--"] = std::move(dotted);
  }
  try {
    parser.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::CallForVersion& request) {
    print(fmt::format("{}\n", request.what()));
    return exit_answered;
  } catch (const CLI::CallForHelp&) {
    const auto named = std::ranges::find(commands, name, &Command::name);
    print(named == commands.end() ? main_help(commands, terminal_style())
                                  : command_help(*named, terminal_style()));
    return exit_answered;
  } catch (const CLI::ParseError& problem) {
    throw Error(fmt::format("{}; see hbmfit {} --help", problem.what(), name));
  }

  const Command& command = *std::ranges::find(commands, name, &Command::name);
  for (const Option& option : command.options) {
    const std::string long_name = option.name.substr(option.name.find(',') + 1);
    const CLI::Option* const given = parser.get_subcommand(name)->get_option(long_name);
    if (given->count() > 0) arguments[long_name] = given->results();
  }
  return command.run(arguments);
}

}  // namespace
}  // namespace hbmfit::app

int main(int count, char** words) {
  hbmfit::app::prefer_huge_pages();
  try {
    return hbmfit::app::run_main({words + 1, words + count});
  } catch (const std::exception& problem) {
    const bool is_short = dynamic_cast<const std::bad_alloc*>(&problem) != nullptr;
    const char* const cause = is_short ? "there is too little memory to finish" : problem.what();
    std::fputs(("hbmfit: " + hbmfit::printable(hbmfit::masked(cause)) + "\n").c_str(), stderr);
    return hbmfit::app::exit_bad_input;
  }
}
