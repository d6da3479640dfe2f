#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "command.h"
#include "hbmfit/report/report.h"
#include "terminal.h"

// The options that every report has, and what they do. These throw Error on a bad value.
namespace hbmfit::app {

enum class Output { text, markdown, json };
Output output_of(const Arguments& arguments);

std::optional<std::size_t> top_of(const Arguments& arguments);

// One of --by, --top, --markdown, --json, --html and --redact.
Option output_option(std::string_view name);

// A command's own options, and then all of those.
std::vector<Option> with_report_options(std::vector<Option> own);

struct Presentation {
  Output output = Output::text;
  View view{};
  std::optional<std::string> page{};  // the file to write
  bool redact = false;
};

// The page draws memory over the whole run, and JSON keeps that for a page that is made later.
inline bool needs_whole_run(const Presentation& presentation) {
  return presentation.page || presentation.output == Output::json;
}

// Call it before the work, so that a slip in an option does not wait for a long log.
Presentation presentation_of(const Arguments& arguments);

// Prints the report, and writes its page if one is asked for.
void present(Report report, const Presentation& presentation, Channel channel = Channel::output);

// The same for any answer. It is printed even if the page cannot be written.
void present(std::string_view answer, const std::function<std::string()>& make_page,
             const Presentation& presentation, Channel channel = Channel::output);

}  // namespace hbmfit::app
