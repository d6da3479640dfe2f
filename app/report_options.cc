#include "report_options.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include <fmt/core.h>

#include "hbmfit/base/argument.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/host/output.h"
#include "hbmfit/report/page.h"
#include "hbmfit/report/redact.h"

namespace hbmfit::app {
namespace {

namespace fs = std::filesystem;

bool is_page(const std::string& path) {
  constexpr std::string_view opening = "<!doctype html";
  std::array<char, opening.size()> start{};
  std::ifstream(path).read(start.data(), start.size());
  const std::string ending = lower(fs::path(path).extension().string());
  return ending == ".html" || ending == ".htm" || lower({start.data(), start.size()}) == opening;
}

// `--html train.log`, with the page's name forgotten, must not cost the log.
void check_page_path(const std::string& path, const Arguments& arguments) {
  const auto refuse = [&](std::string_view reason) {
    throw Error(fmt::format("--html '{}': {}; name a file such as report.html", path, reason));
  };
  std::error_code ignored;
  if (path.empty() || path.starts_with("--")) refuse("is no file's name");
  if (fs::is_directory(path, ignored)) refuse("is a folder");
  if (!fs::is_regular_file(path, ignored) || fs::is_empty(path, ignored)) return;
  for (const auto& [name, values] : arguments) {
    for (const std::string& value : values) {
      if (name != "--html" && fs::equivalent(value, path, ignored)) refuse("is also an input");
    }
  }
  if (!is_page(path)) refuse("exists and is not a page, so it is left as it is");
}

}  // namespace

Output output_of(const Arguments& arguments) {
  const bool as_json = arguments.contains("--json");
  const bool as_markdown = arguments.contains("--markdown");
  if (as_json && as_markdown) throw Error("choose one of --json and --markdown");
  return as_json ? Output::json : as_markdown ? Output::markdown : Output::text;
}

std::optional<std::size_t> top_of(const Arguments& arguments) {
  const auto text = value_of(arguments, "--top");
  if (!text) return std::nullopt;
  const auto count = parse_integer(*text);
  if (!count || *count < 0)
    throw Error(fmt::format("--top '{}': expected a count, such as 20", *text));
  return *count;
}

Option output_option(std::string_view name) {
  const std::vector<Option> options = with_report_options({});
  return *std::ranges::find(options, name, &Option::name);
}

std::vector<Option> with_report_options(std::vector<Option> own) {
  const std::vector<Option> shared = {
      {"--by", "role|source|phase|shape|operation,...",
       "Group the buffers by these keys. Several keys nest, as in `phase,role`."},
      {"--top", "N",
       "Show this many buffers, groups, modules or dispatches. The default is 8, and all of them "
       "in JSON."},
      {"--json", "",
       "Print the report as JSON. It has every finding and fix, where the text shows the first "
       "few."},
      {"--markdown", "", "Print Markdown, for an issue or a forum."},
      {"--html", "FILE",
       "Also write the report as one page that opens offline. With `-`, print only the page. A "
       "file that is an input, or is not HTML, is never replaced."},
      {"--redact", "",
       "Take out names before you post the report. Home folders become `~`, user names `USER`, and "
       "host names and addresses `HOST`. Other folder, file and variable names stay."}};
  for (const Option& option : shared) own.emplace_back(option).group = "Output options";
  return own;
}

Presentation presentation_of(const Arguments& arguments) {
  Presentation presentation{.output = output_of(arguments),
                            .view = {.top = top_of(arguments)},
                            .page = value_of(arguments, "--html"),
                            .redact = arguments.contains("--redact")};
  if (const auto keys = value_of(arguments, "--by"))
    presentation.view.by = read_argument("--by", *keys, parse_keys);
  if (presentation.page == "-" && presentation.output != Output::text)
    throw Error("--html - prints the page, so it cannot go with --json or --markdown");
  if (presentation.page && presentation.page != "-") check_page_path(*presentation.page, arguments);
  return presentation;
}

void present(Report report, const Presentation& presentation, Channel channel) {
  if (presentation.redact) report = redacted(std::move(report), local_identity());
  const View& view = presentation.view;
  present(
      presentation.output == Output::json ? report_json(report, view)
      : presentation.output == Output::markdown
          ? report_markdown(report, view)
          : report_text(report, terminal_style(channel), view),
      [&] { return report_html(report, view); }, presentation, channel);
}

void present(std::string_view answer, const std::function<std::string()>& make_page,
             const Presentation& presentation, Channel channel) {
  if (presentation.page == "-") return print(make_page(), channel);
  // The page is first, since a pipe that its reader has closed ends the process.
  try {
    if (presentation.page) write_file(*presentation.page, make_page());
  } catch (const Error&) {
    print(answer, channel);
    throw;
  }
  print(answer, channel);
}

}  // namespace hbmfit::app
