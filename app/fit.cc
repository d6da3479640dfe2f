#include "hbmfit/api/fit.h"

#include <algorithm>
#include <filesystem>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/host/output.h"
#include "job_options.h"
#include "progress_line.h"
#include "report_options.h"

namespace hbmfit::app {
namespace {

namespace fs = std::filesystem;

// Through links, and whether or not they exist yet.
bool are_one_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  if (fs::exists(a, ignored))
    return fs::is_regular_file(a, ignored) && fs::equivalent(a, b, ignored);
  return fs::absolute(a, ignored).lexically_normal() == fs::absolute(b, ignored).lexically_normal();
}

// Before the search, which may be long.
void check_output(const std::string& path, const std::string& input,
                  const std::optional<std::string>& page) {
  const auto refuse = [&](std::string_view reason) {
    throw Error(fmt::format("--output '{}': {}; name a file such as fitted.mlir", path, reason));
  };
  if (page && (path == *page || are_one_file(path, *page))) refuse("is also where --html goes");
  if (path == "-") return;
  std::error_code ignored;
  if (path.empty() || path.starts_with("--")) refuse("is no file's name");
  if (fs::is_directory(path, ignored)) refuse("is a folder");
  if (!fs::is_directory(fs::absolute(path, ignored).parent_path(), ignored))
    refuse("its folder does not exist");
  if (are_one_file(path, input == "-" ? "/dev/stdin" : input))
    refuse("is the input, which is never changed");
}

// Gives the note that says where it went.
std::string write_program(std::string_view program, const std::optional<std::string>& output) {
  if (!output) return "No program was written: `-o FILE` writes it.";
  if (*output == "-") {
    print(program);
    return "The program was written to standard output.";
  }
  write_file(*output, program);
  return fmt::format("The program was written to {}.", *output);
}

int run_fit(const Arguments& arguments) {
  const Presentation presentation = presentation_of(arguments);
  FitOptions options{job_options_of(arguments), arguments.contains("--leanest"),
                     arguments.contains("--keep-shardings")};
  options.job.whole_run = needs_whole_run(presentation);
  if (arguments.contains("--iree")) options.iree_flags = arguments.at("--iree");
  const std::string& input = arguments.at("PROGRAM").front();
  const auto output = value_of(arguments, "--output");
  if (output) check_output(*output, input, presentation.page);

  Fit fitted = with_progress([&] { return fit(input, options); });
  const Channel channel = output == "-" ? Channel::error : Channel::output;
  try {
    fitted.report.diagnosis.notes.push_back(write_program(fitted.program, output));
  } catch (const Error&) {
    present(std::move(fitted.report), presentation, channel);  // the search's answer is not lost
    throw;
  }
  const bool fits = fitted.report.verdict == Verdict::fits;
  present(std::move(fitted.report), presentation, channel);
  return !fits && arguments.contains("--check") ? exit_check_failed : exit_answered;
}

}  // namespace

Command fit_command() {
  std::vector<Option> options = {
      {.name = "PROGRAM",
       .value_name = "FILE",
       .help = "A program, as StableHLO text.",
       .required = true},
      {"-o,--output", "FILE",
       "Write the new program here. With `-` it is printed, and the report goes to standard error. "
       "Without this option there is only the report."},
      {"--leanest", "",
       "Use the least memory, at almost any cost in time, even if the program fits already. It "
       "needs no hardware, so you can test a rewrite at a small size."},
      {"--keep-shardings", "", "Leave the mesh and all shardings as they are."},
      {"--verify", "",
       "Compile the new program with XLA, as `estimate --verify` does, and search again if it is "
       "too large. For IREE, generate the new module's code."},
      {"--check", "", "Exit with 1 unless the new program is sure to fit."}};
  const auto refused = {"--batch", "--per-device-batch", "--grad-accum"};
  for (const JobOption& own : job_options()) {
    if (own.name == "--verify") continue;
    options.emplace_back(job_option(own.name)).hidden =
        own.of == JobOption::Of::model || std::ranges::count(refused, own.name) > 0;
  }
  return {.name = "fit",
          .summary = "Rewrite a program so that it fits, with the same results.",
          .details =
              "It writes the fastest version that it finds to fit, as StableHLO with the same "
              "arguments and results. Only the order of sums may change; the batch and the types "
              "never do. Nothing is donated unless you give `--donate`. If no version is sure to "
              "fit, it writes the one that needs least, and says what is in the way.\n"
              "With `--framework iree` the source must have static sizes, and only `main`, or else "
              "the first public function, is edited. Each version is sized by `iree-compile`, some "
              "tens of times in all, so give a large model its weights as parameters.",
          .examples = R"(  hbmfit fit step.mlir --on h100 -o fitted.mlir
  hbmfit fit step.mlir --on h100:8 --memory 40GiB --verify -o fitted.mlir
  hbmfit fit small.mlir --leanest -o lean.mlir
  hbmfit fit model.mlir --framework iree --on mi300x --iree-opt-level=O3 -o fitted.mlir)",
          .options = with_report_options(std::move(options)),
          .run = run_fit};
}

}  // namespace hbmfit::app
