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
                                 .whole_run = presentation.page.has_value(),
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
  return {.name = "run",
          .summary = "Run a job, and explain it if it fails",
          .examples = R"(  hbmfit run -- python train.py --batch 64
  hbmfit run --dump -- python train.py
  hbmfit run --fit -- python train.py

The job's input, output, signals and exit status are its own, but that lost output turns status 0
into 2. The report goes to standard error.)",
          .options = with_report_options(
              {{.name = "COMMAND",
                .value_name = "WORDS",
                .help = "After --, the job and its arguments",
                .many = true},
               {"--fit", "", "Rewrite each JAX program that would not fit, as fit does"},
               {"--dump", "", "Ask XLA for a dump, and explain that too"},
               {"--framework", "F", "Word the advice for this framework, as in explain"},
               {"--on", "HW", "The hardware, where neither the job nor the machine shows it"},
               {"--memory", "SIZE", "What the job may use of each device: 24GiB"},
               {"--mem-fraction", "F", "Its share of each device, if the job sets one: 0.9"},
               {"--jax-version", "V", "The job's JAX, where its output does not show that"},
               {"--module", "NAME", "Which module of the dump, if not the largest"},
               {"--root", "DIR", "Read the devices and the cgroup from DIR/proc and DIR/sys"}}),
          .run = run_job};
}

}  // namespace hbmfit::app
