#include "hbmfit/api/rehearse.h"

#include <csignal>

#include "hbmfit/base/error.h"
#include "hbmfit/host/platform.h"
#include "job_options.h"
#include "report_options.h"

namespace hbmfit::app {
namespace {

int run_rehearse(const Arguments& arguments) {
  if (!arguments.contains("--") || arguments.contains("COMMAND"))
    throw Error("put -- before the job, as in: hbmfit rehearse --on h100:8 -- python train.py");
  const Presentation presentation = presentation_of(arguments);
  RehearseOptions options{.job = job_options_of(arguments),
                          .steps = value_of(arguments, "--steps"),
                          .timeout = value_of(arguments, "--timeout"),
                          .save_programs = value_of(arguments, "--save-programs"),
                          .allow_network = arguments.contains("--allow-network"),
                          .no_isolation = arguments.contains("--no-isolation"),
                          .hbmfit = probe::own_executable()};
  options.job.whole_run = needs_whole_run(presentation);
  // Ctrl-C ends the script, and what it did until then is reported. A second one ends this too.
  std::signal(SIGINT, [](int signal) { std::signal(signal, SIG_DFL); });
  Report report = rehearse(arguments.at("--"), options);
  const bool fits = report.verdict == Verdict::fits;
  present(std::move(report), presentation);
  return !fits && arguments.contains("--check") ? exit_check_failed : exit_answered;
}

}  // namespace

Command rehearse_command() {
  std::vector<Option> options = {
      {.name = "COMMAND",
       .value_name = "COMMAND",
       .help = "The script's command line, such as `python train.py`.",
       .many = true},
      {"--steps", "N",
       "Stop once a step has run N times with no new program. The default is 200 steps, or 8 s of "
       "processor time if that comes first. It waits longer for an evaluation or another stage "
       "that it sees ahead in the source."},
      {"--timeout", "SECONDS", "Stop after this long. The default is 300."},
      {"--save-programs", "DIR",
       "Write each program to this new or empty folder as `NAME.mlir`, for `plan` and `fit`."},
      {"--allow-network", "",
       "Let the script download. It can then also send made-up values to a tracker or a bucket."},
      {"--no-isolation", "", "Let the script change files and use the network, as in a real run."},
      {"--module", "NAME", "The program to describe. The default is the one that needs most."},
      {"--verify", "", "Compile that program with XLA, as `estimate --verify` does."},
      {"--check", "", "Exit with 1 unless the job is sure to fit."}};
  for (const JobOption& own : job_options()) {
    if (own.of == JobOption::Of::hardware) options.push_back(job_option(own.name));
  }
  return {
      .name = "rehearse",
      .summary = "Say whether a JAX script will fit, by running it as if the hardware were here.",
      .details =
          "A program with no array over 1 MiB really runs, on the CPU. A larger one is estimated, "
          "and its results are made-up zeros that take no memory. Small values that depend on no "
          "large array, such as a step counter, stay real. The large arrays of a checkpoint are "
          "neither read nor written.\n"
          "The script's writes are thrown away, it has no network, and its output goes to standard "
          "error. It gets `WANDB_MODE=disabled` and `HF_HUB_OFFLINE=1`. This isolation takes Linux "
          "5.12 with user namespaces, and is no defence against a hostile script. The script's "
          "Python needs JAX 0.6 or later, and must receive `PYTHONPATH`, so `python -E`, `-I` and "
          "`-S` do not work.\n"
          "The job is not said to fit if the script fails, runs out of time, is stopped before a "
          "stage that runs another program, or branches on a made-up value. The same holds if it "
          "compiles one function 30 times, piles up arrays that would fill the device within a "
          "million steps, or captures 256 MiB of made-up arrays in a function or copies them to "
          "the host before its first steps.",
      .examples = R"(  hbmfit rehearse --on h100:8 -- python train.py --batch 64
  hbmfit rehearse --on v5e-16 --save-programs programs -- python train.py)",
      .options = with_report_options(std::move(options)),
      .run = run_rehearse};
}

}  // namespace hbmfit::app
