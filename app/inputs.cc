#include "command.h"
#include "hbmfit/api/signature.h"
#include "progress_line.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

int run_inputs(const Arguments& arguments) {
  const InputReport report = with_progress([&] {
    return check_inputs(
        value_of(arguments, "MODULE").value(), value_of(arguments, "--function"),
        arguments.contains("--input") ? arguments.at("--input") : std::vector<std::string>());
  });
  print(arguments.contains("--json") ? inputs_json(report) : inputs_text(report, terminal_style()));
  return has_mismatch(report) ? exit_check_failed : exit_answered;
}

}  // namespace

Command inputs_command() {
  return {.name = "inputs",
          .summary = "Say whether IREE will accept these inputs, and which it would.",
          .details =
              "It checks the count, shapes, element types and values, and the headers of `.npy` "
              "files, and exits with 1 on a mismatch. Without `--input` it prints a valid set.\n"
              "Unlike IREE, it also checks arguments that are never used. In a source, `f64` "
              "counts as `f32`, as the compiler makes it by default. A `.vmfb` from PyTorch has no "
              "types, so only its count is checked.",
          .examples = R"(  hbmfit inputs unet.vmfb
  hbmfit inputs unet.mlir --function=forward --input=@latents.npy --input=f16=2.0)",
          .options = {{.name = "MODULE",
                       .value_name = "FILE",
                       .help = "MLIR of any phase, or a `.vmfb`.",
                       .required = true},
                      {"--function", "NAME",
                       "The function to call. The default is `main`, or the only one."},
                      {.name = "--input",
                       .value_name = "VALUE",
                       .help = "One input, as `iree-run-module` takes it; repeat it for each.",
                       .repeats = true},
                      {"--json", "",
                       "Print JSON. It has `matches`, the corrected `flags`, and `inputs` with "
                       "`name`, `type`, `given`, `problem` and `caution`. A caution marks what "
                       "IREE accepts but probably misreads."}},
          .run = run_inputs};
}

}  // namespace hbmfit::app
