#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/cause.h"
#include "hbmfit/evidence/graphs.h"
#include "hbmfit/hlo/names.h"

namespace hbmfit::causes {
namespace {

std::optional<Finding> counted_fallbacks(const Graphs& graphs) {
  constexpr std::size_t most_named = 5;
  if (graphs.fallbacks.empty()) return std::nullopt;
  std::vector<std::string> evidence;
  for (const auto& [operation, count, line] : graphs.fallbacks) {
    if (evidence.size() == most_named) break;
    evidence.push_back(fmt::format("`{}`: {} (line {})", operation, count_of(count, "call"), line));
  }
  const std::string first = fmt::format("`{}`", graphs.fallbacks.front().operation);
  const auto others = std::ssize(graphs.fallbacks) - 1;
  return Finding{
      Confidence::medium,
      std::nullopt,
      fmt::format("{} ran on the CPU. Each call cuts the graph, and runs what is pending.",
                  others == 0 ? first : first + " and " + count_of(others, "other operation")),
      evidence,
      {offer(Action::avoid_fallback, first)}};
}

// One early run may be the printing of a last result.
std::optional<Finding> early_runs(const Graphs& graphs, const Clue* unlowered) {
  if (graphs.early_runs < 2 && (unlowered == nullptr || graphs.early_runs == 0))
    return std::nullopt;
  const std::string place = graphs.early_place.empty() ? "" : " in `" + graphs.early_place + "`";
  const std::string culprit =
      unlowered != nullptr ? fmt::format("`{}`", unlowered->operation) : "the read" + place;
  return Finding{
      Confidence::medium,
      std::nullopt,
      fmt::format("The graph was cut short {}{}{}: {}.", count_of(graphs.early_runs, "time"),
                  place.empty() ? "" : ", most often", place,
                  unlowered != nullptr ? culprit + " has no lowering, and runs on the CPU"
                                       : "a value was read, or an operation fell back to the CPU"),
      {},
      {offer(Action::avoid_fallback, culprit)}};
}

// Named when PyTorch/XLA reports an operation with no lowering, or ran its graph inside `forward`.
std::optional<Finding> cpu_fallback_rule(const Case& c) {
  if (c.evidence.graphs && (c.failure.kind == FailureKind::none || is_about_device_memory(c))) {
    if (auto finding = counted_fallbacks(*c.evidence.graphs)) return finding;
    const Clue* const unlowered = find_clue(c.evidence, Clue::Kind::unlowered_operation);
    if (auto finding = early_runs(*c.evidence.graphs, unlowered)) return finding;
  }
  if (c.evidence.framework != Framework::torch_xla || !is_about_device_memory(c))
    return std::nullopt;
  if (const Clue* const clue = find_clue(c.evidence, Clue::Kind::unlowered_operation)) {
    return Finding{
        Confidence::medium,
        std::nullopt,
        fmt::format("`{}` has no lowering (line {}), so it cuts the graph and runs on the CPU.",
                    clue->operation, clue->line),
        {},
        {offer(Action::avoid_fallback, fmt::format("`{}`", clue->operation))}};
  }
  if (c.evidence.frames.empty()) return std::nullopt;
  const Frame& frame = c.evidence.frames.back();
  const bool in_model = std::ranges::count(c.evidence.frames, "forward", &Frame::function) > 0;
  if (!in_model || contains(frame.file, "torch_xla")) return std::nullopt;
  return Finding{
      Confidence::low,
      std::nullopt,
      fmt::format(
          "The graph ran in mid-step, in `{}` ({}:{}). That line did not use the memory; it only "
          "forced the graph to run, which suggests an operation that falls back to the CPU.",
          frame.function, file_name(frame.file), frame.line),
      {},
      {offer(Action::avoid_fallback, fmt::format("the operation in `{}`", frame.function))}};
}

}  // namespace

Cause cpu_fallback() {
  return {
      .id = "cpu-fallback",
      .title = "an operation that forces the graph to run",
      .meaning =
          "PyTorch/XLA records operations and runs them at the end of a step. An operation with no "
          "lowering, or a read of a value, runs all that is pending at once. Every live tensor "
          "then becomes a result, and nothing can be fused or freed across the cut.",
      .help =
          "Find the operation with `PT_XLA_DEBUG=1`, and replace it or move it out of the step.",
      .rule = cpu_fallback_rule};
}

}  // namespace hbmfit::causes
