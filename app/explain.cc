#include "hbmfit/api/explain.h"

#include "command.h"
#include "hbmfit/base/error.h"
#include "hbmfit/job/explanation.h"
#include "hbmfit/report/page.h"
#include "hbmfit/report/verdict.h"
#include "job_options.h"
#include "progress_line.h"
#include "report_options.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

std::vector<std::string> inputs_of(const Arguments& arguments) {
  if (arguments.contains("INPUT")) return arguments.at("INPUT");
  if (standard_input_is_terminal())
    throw Error("name a log, or pipe one in; see hbmfit explain --help");
  return {"-"};
}

int run_explain(const Arguments& arguments) {
  const Presentation presentation = presentation_of(arguments);
  std::vector<std::string> model;
  for (const char* const key : {"--model", "--"}) {
    if (const auto words = arguments.find(key); words != arguments.end())
      model.insert(model.end(), words->second.begin(), words->second.end());
  }
  const ExplainOptions options{.framework = value_of(arguments, "--framework"),
                               .hardware = value_of(arguments, "--on"),
                               .memory = value_of(arguments, "--memory"),
                               .module = value_of(arguments, "--module"),
                               .whole_run = needs_whole_run(presentation),
                               .model = std::move(model),
                               .job = job_options_of(arguments),
                               .function = value_of(arguments, "--function"),
                               .inputs = arguments.contains("--input")
                                             ? arguments.at("--input")
                                             : std::vector<std::string>()};
  Explanation answer = with_progress([&] { return explanation_of(inputs_of(arguments), options); });
  Report& report = answer.report;
  const bool failed = !passes_check(report);
  const View& view = presentation.view;
  if (answer.saved_json && presentation.output == Output::json && !presentation.redact &&
      !view.top && view.by.empty()) {
    present(*answer.saved_json, [&] { return report_html(report); }, presentation);
  } else {
    present(std::move(report), presentation);
  }
  return failed && arguments.contains("--check") ? exit_check_failed : exit_answered;
}

}  // namespace

Command explain_command() {
  return {
      .name = "explain",
      .summary = "Why did this job run out of memory, or where does it go?",
      .examples = R"(  hbmfit train.log
  python train.py 2>&1 | hbmfit -
  hbmfit run.ipynb --on a100 --markdown
  hbmfit /tmp/dump --on h100 --check
  hbmfit /tmp/dump --by phase,source
  hbmfit /tmp/dump --html report.html --redact)",
      .options = with_report_options(with_job_options(
          {{.name = "INPUT",
            .value_name = "PATH",
            .help = "Logs, notebooks, XLA dumps, profiles or IREE modules of one job, folders, or "
                    "- for standard input",
            .many = true},
           {"--framework", "F",
            "Word the advice for jax, maxtext, levanter, torch-xla, vllm, tensorflow, "
            "pytorch or iree"},
           {"--on", "HW", "The hardware, where the log does not show it: v4-8, v5e, h100:8"},
           {"--memory", "SIZE",
            "What the job may use of each device, where the log does not say: 24GiB"},
           {"--module", "NAME", "Which module of a dump, if not the largest: its name or number"},
           {"--model", "MODEL", "The model that the job runs, so that savings are estimated"},
           {"--function", "NAME", "Which function of an IREE module, if not each"},
           {.name = "--input",
            .value_name = "VALUE",
            .help = "Its inputs, as iree-run-module takes them, for dynamic sizes",
            .repeats = true},
           {"--check", "",
            "Exit with status 1 if a failure is found, or a program is not known to fit"}},
          false)),
      .run = run_explain};
}

}  // namespace hbmfit::app
