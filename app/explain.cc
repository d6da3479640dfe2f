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
  return {.name = "explain",
          .summary = "Say why a job ran out of memory, or where its memory goes.",
          .details =
              "All the inputs are taken to be from one job. Each is recognised by its content, and "
              "may be gzipped. A folder is read whole, with its subfolders and links.\n"
              "A compiled program may be an `--xla_dump_to` folder, an `*after_optimizations.txt` "
              "with its `*-buffer-assignment.txt` or `*-memory-usage-report.txt`, an `HloProto` "
              "(`*after_optimizations.hlo.pb`), or the `.xplane.pb` of `jax.profiler.trace`. These "
              "give XLA's own total. For the text of `compiled.as_text()` or an `HloModuleProto`, "
              "the total is predicted. A lowered program, such as StableHLO or "
              "`before_optimizations.txt`, is estimated.\n"
              "Name these files one by one, as they are not read from a folder: a pickle from "
              "`torch.cuda.memory._dump_snapshot()`, a file from "
              "`jax.profiler.save_device_memory_profile()`, an IREE module, and its `.irpa` or "
              "GGUF parameters. A pickle is read only as data.\n"
              "A report that was saved with `--json` is printed again as it was, so it takes no "
              "option that would change its figures. A capacity that a log states always wins over "
              "`--on` and `--memory`.",
          .examples = R"(  hbmfit train.log
  python train.py 2>&1 | hbmfit -
  hbmfit train.log --model llama3-8b
  hbmfit dump --on h100 --by phase,source
  hbmfit dump --html report.html --redact)",
          .options = with_report_options(with_iree_options(with_job_options(
              {{.name = "INPUT",
                .value_name = "PATH",
                .help = "Logs, notebooks, dumps, listings of devices or folders, or `-` for "
                        "standard input.",
                .many = true},
               {"--framework", "FRAMEWORK",
                "Word the advice for this framework. It is `jax`, `maxtext`, `levanter`, "
                "`torch-xla`, `vllm`, `tensorflow`, `pytorch`, `torch-tpu` or `iree`."},
               {"--module", "NAME",
                "The module of a dump to explain, by name or number. The default is the one that "
                "the log names, or else the largest."},
               {"--model", "MODEL|PATH",
                "Estimate each saving on this model, as the options for a model describe it. The "
                "model is used only if its estimate is 0.7 to 1.4 times the logged need, or up to "
                "3 times a single refused request."},
               {"--check", "",
                "Exit with 1 if there is a failure, something was not understood, or a program or "
                "model is not sure to fit."}},
              false))),
          .run = run_explain};
}

}  // namespace hbmfit::app
