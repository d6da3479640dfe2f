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
  options.job.whole_run = presentation.page.has_value();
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
       .value_name = "WORDS",
       .help = "After --, the script's command line",
       .many = true},
      {"--steps", "N", "Stop after so many steps with no new program; 200"},
      {"--timeout", "SECONDS", "Stop after so long; 300"},
      {"--save-programs", "DIR", "Write the lowered programs there, for plan and fit"},
      {"--allow-network", "", "Let the script download, and so also send"},
      {"--no-isolation", "", "Let it change files and use the network, as in a real run"},
      {"--module", "NAME", "Which program to describe, if not the one that needs most"},
      {"--verify", "", "Compile that program with XLA, whose figure replaces the estimate"},
      {"--check", "", "Exit with status 1 unless it fits"}};
  for (const JobOption& own : job_options()) {
    if (own.of == JobOption::Of::hardware)
      options.push_back(
          {std::string(own.name), std::string(own.value_name), std::string(own.help)});
  }
  return {.name = "rehearse",
          .summary = "Will this JAX script fit? Run it unchanged, as if the hardware were here",
          .examples = R"(  hbmfit rehearse --on h100:8 -- python train.py --batch 64
  hbmfit rehearse --on v5e-16 --save-programs programs -- python train.py

Large programs are estimated, and their results are made up. The script's writes are thrown away,
it has no network, and its output goes to standard error.)",
          .options = with_report_options(std::move(options)),
          .run = run_rehearse};
}

}  // namespace hbmfit::app
