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
  return with_report_options(with_iree_options(with_job_options(
      {{.name = "JOB",
        .value_name = "MODEL|PATH",
        .help = "A program or a model. A model's file may be followed by overrides.",
        .required = true,
        .many = true},
       {"--check", "", "Exit with 1 unless the job is sure to fit."}},
      true)));
}

}  // namespace

Command estimate_command() {
  return {.name = "estimate",
          .summary = "Say whether a program or a model will fit, as it is set up.",
          .details =
              "A program is StableHLO or MHLO text, unoptimised HLO as text or a proto, "
              "PyTorch/XLA's saved graphs, or an IREE module. Options such as `--mesh` and "
              "`--batch` ask what a changed program would need. A change that cannot be made is "
              "refused, with its source line.\n"
              "A model is a name from `hbmfit list models`, a Hugging Face `config.json`, its "
              "folder or cached repository, safetensors files, or a YAML file of MaxText or "
              "Levanter. Overrides are `key=value`, or `--group.key value` for Levanter. Options "
              "win over overrides, overrides over the file, and the file over the framework's "
              "defaults. MaxText's `base_config` and `models/NAME.yml` are looked for beside the "
              "file, in the three folders above it, and in `MAXTEXT_CONFIGS_DIR`.\n"
              "An IREE source is compiled as far as its `stream` phase by `iree-compile`, which "
              "gets every `--iree-NAME=VALUE` flag except those that write files. Unless a flag "
              "names the target, it follows `--on`.",
          .examples = R"(  hbmfit estimate step.mlir --on h100:8 --verify
  hbmfit estimate step.mlir --on v5e:16 --mesh fsdp=8,tensor=2 --batch 64 --grad-accum 2
  hbmfit estimate llama3-8b --framework levanter --on v4-8 --batch 8 --seq 4096)",
          .options = options(),
          .run = run_estimate<estimate>};
}

Command plan_command() {
  return {.name = "plan",
          .summary = "Find the fastest set-up that fits, and print the lines to paste.",
          .details =
              "It takes the same jobs as `estimate`. What you give in options or overrides is "
              "kept, and the rest is searched. Without `--on`, it finds the smallest slice of each "
              "kind of hardware. If nothing fits, it shows the set-up that needs least, and says "
              "what is in the way.\n"
              "For an IREE module it tries compiler flags, a rewrite, more devices, smaller inputs "
              "and narrower weights, and compiles each. On a GPU it leaves 512 MiB for the driver, "
              "unless you give `--memory`.",
          .examples = R"(  hbmfit plan step.mlir --on v3-8
  hbmfit plan step.mlir
  hbmfit plan llama3-70b --framework maxtext --on v5p-128 --batch 256 --seq 8192
  hbmfit plan model.mlir --framework iree --on mi250x --iree-opt-level=O3)",
          .options = options(),
          .run = run_estimate<plan>};
}

}  // namespace hbmfit::app
