#include "hbmfit/api/estimate.h"

#include "job_options.h"
#include "progress_line.h"
#include "report_options.h"

namespace hbmfit::app {
namespace {

template <auto answer>
int run_estimate(const Arguments& arguments) {
  const Presentation presentation = presentation_of(arguments);
  JobOptions options = job_options_of(arguments);
  options.whole_run = needs_whole_run(presentation);
  options.function = value_of(arguments, "--function");
  if (arguments.contains("--input")) options.inputs = arguments.at("--input");
  std::vector<std::string> job = arguments.at("JOB");
  for (const char* const key : {"--", "--iree"}) {
    if (const auto more = arguments.find(key); more != arguments.end())
      job.insert(job.end(), more->second.begin(), more->second.end());
  }
  Report report = with_progress([&] { return answer(job, options); });
  const bool fits = report.verdict == Verdict::fits;
  present(std::move(report), presentation);
  return !fits && arguments.contains("--check") ? exit_check_failed : exit_answered;
}

std::vector<Option> options() {
  return with_report_options(
      with_job_options({{.name = "JOB",
                         .value_name = "MODEL|PROGRAM",
                         .help = "A lowered program; or a model's name, config.json, folder or "
                                 "YAML file, and then overrides",
                         .required = true,
                         .many = true},
                        {"--check", "", "Exit with status 1 unless it fits"},
                        {"--function", "NAME", "Which function of an IREE module, if not each"},
                        {.name = "--input",
                         .value_name = "VALUE",
                         .help = "Its inputs, as iree-run-module takes them, for dynamic sizes",
                         .repeats = true}},
                       true));
}

}  // namespace

Command estimate_command() {
  return {.name = "estimate",
          .summary = "Will this program or model fit, as it is set up?",
          .examples = R"(  hbmfit estimate step.mlir --on h100:8
  hbmfit estimate step.mlir --on v5e:16 --mesh fsdp=8,tensor=2 --batch 64 --grad-accum 2
  hbmfit estimate llama3-8b --framework levanter --on v4-8 --batch 8 --seq 4096)",
          .options = options(),
          .run = run_estimate<estimate>};
}

Command plan_command() {
  return {.name = "plan",
          .summary = "What is the fastest set-up that fits? What is given is kept",
          .examples = R"(  hbmfit plan step.mlir --on v3-8
  hbmfit plan step.mlir                    the smallest slice of each kind
  hbmfit plan llama3-70b --framework maxtext --on v5p-128 --batch 256 --seq 8192
  hbmfit plan model.mlir --framework iree --on mi250x --iree-opt-level=O3)",
          .options = options(),
          .run = run_estimate<plan>};
}

}  // namespace hbmfit::app
