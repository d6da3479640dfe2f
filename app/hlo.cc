#include "command.h"
#include "hbmfit/api/program_text.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/secrets.h"
#include "progress_line.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

int run_hlo(const Arguments& arguments) {
  const std::string path = value_of(arguments, "PROGRAM").value();
  const auto pass = value_of(arguments, "--after");
  const auto hardware = value_of(arguments, "--on");
  if (hardware && !pass) throw Error("--on is for --after, which names a pass of the compiler");
  print(with_progress(
      [&] { return masked(pass ? graph_text(path, *pass, hardware) : program_text(path)); }));
  return exit_answered;
}

}  // namespace

Command hlo_command() {
  return {.name = "hlo",
          .summary = "Print a program as hbmfit reads it, in HLO.",
          .examples = R"(  hbmfit hlo step.mlir
  hbmfit hlo step.mlir --on h100 --after fuse)",
          .options = {{.name = "PROGRAM",
                       .value_name = "FILE",
                       .help = "StableHLO, HLO, or PyTorch/XLA's saved graphs.",
                       .required = true},
                      {"--after", "PASS|all",
                       "Print the estimator's own graph after this pass, or after each."},
                      {"--on", "HW", "The hardware that the passes are for."}},
          .run = run_hlo};
}

}  // namespace hbmfit::app
