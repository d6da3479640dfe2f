#include "help.h"

#include <algorithm>
#include <string_view>

#include <fmt/core.h>

#include "hbmfit/base/text.h"

namespace hbmfit::app {
namespace {

constexpr auto description =
    "hbmfit says why a job ran out of accelerator memory and whether one will fit, and rewrites a "
    "program so that it does.";

constexpr auto conventions =
    "`hbmfit FILE` is short for `hbmfit explain FILE`. `hbmfit COMMAND --help` lists a command's "
    "options.\n"
    "Sizes are for one device, and units are binary, even where a log writes GB. A size may be "
    "typed as `24GiB`, `24G` or `24 GB`, and a count as `8192`, `8,192`, `8_192`, `8k` or `2^13`. "
    "A number that could be read in two ways, such as `1,5`, is refused. Output to a terminal has "
    "colour unless `NO_COLOR` is set.\n"
    "The exit status is 0 if an answer was given, 1 if `--check` did not pass, and 2 for bad usage "
    "or an input that cannot be read.";

constexpr auto main_examples = R"(  hbmfit train.log
  hbmfit rehearse --on h100:8 -- python train.py
  hbmfit fit step.mlir --on h100 -o fitted.mlir
  hbmfit plan llama3-8b --on v5e-16)";

// Each line of `text` is a paragraph. Each gets a blank line before it.
std::string help_paragraphs(std::string_view text, const TextStyle& style) {
  std::string result;
  for (const std::string_view paragraph : split(text, '\n')) {
    if (!paragraph.empty()) result += '\n' + wrap("", paragraph, style);
  }
  return result;
}

std::string help_heading(std::string_view title, const TextStyle& style) {
  return fmt::format("\n{}\n", paint(fmt::format("{}:", title), Tone::strong, style));
}

// A label that is wider than its column has its text on the next line.
std::string help_entry(std::string_view label, std::string_view text, std::size_t column,
                       const TextStyle& style) {
  if (label.size() <= column) return wrap(fmt::format("  {:<{}}  ", label, column), text, style);
  return fmt::format("  {}\n{}", label, wrap(std::string(column + 4, ' '), text, style));
}

std::string help_label(const Option& option) {
  if (is_positional(option)) return option.name + (option.many ? "..." : "");
  std::string label = option.name;
  if (const std::size_t comma = label.find(','); comma != npos) label.insert(comma + 1, " ");
  return option.value_name.empty() ? label : label + ' ' + option.value_name;
}

std::string usage_line(const Command& command) {
  std::string line = "Usage: hbmfit " + command.name;
  std::string job;
  bool has_optional = false;
  for (const Option& option : command.options) {
    if (option.value_name == "COMMAND") {
      job = " -- " + help_label(option);
    } else if (option.required) {
      line += ' ' + help_label(option);
    } else if (is_positional(option)) {
      line += " [" + help_label(option) + ']';
    } else {
      has_optional = true;
    }
  }
  return line + (has_optional ? " [OPTIONS]" : "") + job + '\n';
}

std::string_view group_of(const Option& option) {
  if (is_positional(option)) return "Arguments";
  return option.group.empty() ? std::string_view("Options") : option.group;
}

}  // namespace

std::string main_help(const std::vector<Command>& commands, const TextStyle& style) {
  constexpr std::size_t column = 10;
  std::string text = "Usage: hbmfit COMMAND [OPTIONS]\n" + help_paragraphs(description, style) +
                     help_heading("Commands", style);
  for (const Command& command : commands)
    text += help_entry(command.name, command.summary, column, style);
  return text + help_heading("Options", style) +
         help_entry("-h, --help", "Print this help.", column, style) +
         help_entry("--version", "Print the version.", column, style) +
         help_paragraphs(conventions, style) + help_heading("Examples", style) + main_examples +
         '\n';
}

std::string command_help(const Command& command, const TextStyle& style) {
  constexpr std::size_t column = 22;
  std::vector<std::string_view> groups;  // in the order of their first options
  for (const Option& option : command.options) {
    if (!option.hidden && std::ranges::count(groups, group_of(option)) == 0)
      groups.push_back(group_of(option));
  }
  std::string text = usage_line(command) + help_paragraphs(command.summary, style) +
                     help_paragraphs(command.details, style);
  for (const std::string_view group : groups) {
    text += help_heading(group, style);
    for (const Option& option : command.options) {
      if (!option.hidden && group_of(option) == group)
        text += help_entry(help_label(option), option.help, column, style);
    }
  }
  return text + help_heading("Examples", style) + command.examples + '\n';
}

}  // namespace hbmfit::app
