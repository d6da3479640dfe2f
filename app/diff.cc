#include "hbmfit/api/diff.h"

#include "command.h"
#include "hbmfit/report/page.h"
#include "hbmfit/report/redact.h"
#include "progress_line.h"
#include "report_options.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

int run_diff(const Arguments& arguments) {
  const Presentation presentation = presentation_of(arguments);
  const auto& top = presentation.view.top;
  DiffReport report = with_progress([&] {
    return diff(
        value_of(arguments, "BEFORE").value(), value_of(arguments, "AFTER").value(),
        {.module = value_of(arguments, "--module"), .budget = value_of(arguments, "--budget")});
  });
  if (presentation.redact) report = redacted(std::move(report), local_identity());
  present(
      presentation.output == Output::json       ? diff_json(report)
      : presentation.output == Output::markdown ? diff_markdown(report, top)
                                                : diff_text(report, terminal_style(), top),
      [&] { return diff_html(report); }, presentation);
  return arguments.contains("--check") && !passes_check(report) ? exit_check_failed : exit_answered;
}

}  // namespace

Command diff_command() {
  return {
      .name = "diff",
      .summary = "Say what grew or shrank between two programs.",
      .details =
          "It compares their peaks by role and source line, so the compiler's own names do not "
          "matter. The totals include constants, and are exact for dump folders.",
      .examples = R"(  hbmfit diff old-dump new-dump
  hbmfit diff main.json dump --check --budget 2%)",
      .options =
          {{.name = "BEFORE",
            .value_name = "PATH",
            .help = "A program, a dump folder, a memory snapshot, or a report that was saved with "
                    "`--json` and no `--top`.",
            .required = true},
           {.name = "AFTER",
            .value_name = "PATH",
            .help = "The same, after the change.",
            .required = true},
           {"--module", "NAME",
            "The module of each folder to compare. The default is the largest."},
           {"--budget", "SIZE",
            "How much the total may grow, such as `200MiB` or `5%`. By default it may not grow."},
           {"--check", "",
            "Exit with 1 if the total grew past the budget, another module did so by over 1 MiB, "
            "or something was not understood."},
           {"--top", "N", "Show this many source lines for each role."},
           {"--json", "",
            "Print JSON. It has `before` and `after`, `change_bytes`, `budget_bytes`, "
            "`over_budget`, `complete`, `other_modules` and `warnings`. Its lists `roles` and "
            "`sources` have rows of `role`, `source`, `before_bytes`, `after_bytes` and "
            "`change_bytes`, and each sums to the whole change."},
           output_option("--markdown"),
           output_option("--html"),
           output_option("--redact")},
      .run = run_diff};
}

}  // namespace hbmfit::app
