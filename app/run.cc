#include "hbmfit/api/run.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

#include <sys/resource.h>

#include "command.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/secrets.h"
#include "hbmfit/base/text.h"
#include "hbmfit/host/platform.h"
#include "job_options.h"
#include "report_options.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

// Whoever stopped the job knows why it ended.
bool was_stopped(const RunResult& result) {
  constexpr std::array signals = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM};
  return std::ranges::count(signals, result.status - 128) > 0;
}

// All goes to standard error: standard output is the job's.
void tell(const RunResult& result, const Presentation& presentation, bool has_dump) {
  const bool is_asked_for = presentation.output != Output::text || presentation.page || has_dump;
  // A clue says what an error that resembles a shortage is about.
  const bool has_answer = result.is_explained || (result.report && result.status != 0 &&
                                                  !result.report->evidence.clues.empty());
  if (result.report && (is_asked_for || (has_answer && !was_stopped(result)))) {
    if (presentation.output == Output::text) print("\n", Channel::error);
    present(*result.report, presentation, Channel::error);
  } else if (!result.report) {
    print("hbmfit: " + printable(result.summary) + "\n", Channel::error);
  } else if (result.status != 0 && !was_stopped(result)) {
    print(wrap("hbmfit: ", "No memory failure was found. " + result.summary,
               terminal_style(Channel::error)),
          Channel::error);
  }
}

// A shell stops its loop on Ctrl-C only if its child died of that signal.
void die_of(int signal) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

int run_job(const Arguments& arguments) {
  if (!arguments.contains("--"))
    throw Error("put -- before the job, as in: hbmfit run -- python train.py");
  if (arguments.contains("COMMAND"))
    throw Error("'" + arguments.at("COMMAND").front() + "' is no option; the job goes after --");
  const Presentation presentation = presentation_of(arguments);
  RunOptions options{.explain = {.framework = value_of(arguments, "--framework"),
                                 .hardware = value_of(arguments, "--on"),
                                 .memory = value_of(arguments, "--memory"),
                                 .module = value_of(arguments, "--module"),
                                 .whole_run = needs_whole_run(presentation),
                                 .job = {.mem_fraction = value_of(arguments, "--mem-fraction"),
                                         .jax_version = value_of(arguments, "--jax-version")}},
                     .dump = arguments.contains("--dump"),
                     .root = value_of(arguments, "--root").value_or("")};
  if (arguments.contains("--fit")) options.fit_with = probe::own_executable();
  const RunResult result = run(arguments.at("--"), options);
  // From here on, the only status that may change is 0, if something could not be written.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::vector<std::string> losses;
  if (!result.lost_output.empty()) losses.push_back(result.lost_output);
  try {
    tell(result, presentation, options.dump);
  } catch (const std::exception& problem) {
    losses.push_back(masked(problem.what()));
  }
  for (const std::string& loss : losses)
    std::fputs(("hbmfit: " + printable(loss) + "\n").c_str(), stderr);
  if (result.signal) die_of(*result.signal);
  return result.status == 0 && !losses.empty() ? exit_bad_input : result.status;
}

}  // namespace

Command run_command() {
  return {
      .name = "run",
      .summary = "Run a job, and explain it if it runs out of memory.",
      .details =
          "The job keeps its input, output, signals and exit status, and goes on if hbmfit "
          "crashes. The report goes to standard error once the job has ended. A job that succeeds "
          "or is interrupted gets no report, unless you give `--dump`, `--json`, `--markdown` or "
          "`--html`. The status is 127 or 126 if the job cannot start, and 0 becomes 2 if its "
          "output or the report could not be written.\n"
          "Meanwhile hbmfit samples the job's device memory and RAM, and the other processes on "
          "its devices. JAX's pool hides growth inside it, so set "
          "`XLA_PYTHON_CLIENT_PREALLOCATE=false` to see that.\n"
          "Output passes through hbmfit, so a pager that reads its keys from standard error does "
          "not get them. Send `SIGKILL` and `SIGSTOP` to the whole process group, as hbmfit cannot "
          "pass them on.",
      .examples = R"(  hbmfit run -- python train.py --batch 64
  hbmfit run --dump -- python train.py
  hbmfit run --fit -- python train.py)",
      .options = with_report_options(
          {{.name = "COMMAND",
            .value_name = "COMMAND",
            .help = "The job and its arguments.",
            .many = true},
           {"--fit", "",
            "Rewrite each JAX program that is not sure to fit beside the arrays already on the "
            "device, as `fit --keep-shardings` does. On a CPU, also give `--memory`. The job's "
            "Python needs what `rehearse` needs."},
           {"--dump", "",
            "Have XLA dump its programs, and explain those too. They go to a new folder under "
            "`TMPDIR`, which is yours to remove, unless `XLA_FLAGS` names one."},
           {"--framework", "FRAMEWORK", "Word the advice for this framework, as in `explain`."},
           {"--module", "NAME", "The module of the dump to explain. The default is the largest."},
           {"--root", "DIR", "Read the devices and the cgroup from `DIR/proc` and `DIR/sys`."},
           job_option("--on"),
           job_option("--memory"),
           job_option("--mem-fraction"),
           job_option("--jax-version")}),
      .run = run_job};
}

}  // namespace hbmfit::app
