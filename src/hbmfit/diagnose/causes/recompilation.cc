#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/cause.h"
#include "hbmfit/evidence/graphs.h"

namespace hbmfit::causes {
namespace {

// Named when a program was compiled or loaded after three steps or more, or the log warns of
// retracing.
std::optional<Finding> recompilation_rule(const Case& c) {
  if (c.evidence.graphs && compiling_of(*c.evidence.graphs) == Compiling::recurring &&
      (c.failure.kind == FailureKind::none || is_about_device_memory(c))) {
    return Finding{Confidence::medium,
                   std::nullopt,
                   fmt::format("The log shows {}. That is no slow start: the graphs keep changing.",
                               compilations_text(*c.evidence.graphs)),
                   {},
                   {offer(Action::fix_shapes)}};
  }
  if (!is_about_device_memory(c)) return std::nullopt;
  const bool is_new_program =
      c.stage == Stage::later_step && c.failure.kind != FailureKind::allocation;
  const Clue* const warning = find_clue(c.evidence, Clue::Kind::recompilation);
  if (!is_new_program && warning == nullptr) return std::nullopt;
  return Finding{
      is_new_program ? Confidence::medium : Confidence::low,
      std::nullopt,
      is_new_program
          ? fmt::format("A new program was needed after at least {}, so a shape changed, or "
                        "another function was first called.",
                        count_of(*c.evidence.steps, "step"))
          : fmt::format("Line {} warns that the job keeps compiling new programs.", warning->line),
      {},
      {offer(Action::fix_shapes)}};
}

}  // namespace

Cause recompilation() {
  return {
      .id = "recompilation",
      .title = "programs that keep changing",
      .meaning =
          "Each new shape is compiled as a new program. A late one may be larger than any before "
          "it, and those that are cached hold device memory for their code and constants.",
      .help = "Keep shapes fixed, or pad to a few sizes and compile the largest first.",
      .rule = recompilation_rule};
}

}  // namespace hbmfit::causes
