#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/cause.h"
#include "hbmfit/evidence/listing.h"
#include "hbmfit/evidence/watch.h"
#include "hbmfit/profile/snapshot_profile.h"

namespace hbmfit::causes {
namespace {

std::optional<Finding> from_watch(const Case& c) {
  const bool on_host =
      c.failure.kind == FailureKind::host ||
      (c.failure.kind == FailureKind::allocation && c.hardware.backend == Backend::cpu);
  if (!c.evidence.watch || (!on_host && !is_refusal(c)) || c.failure.size_overflowed)
    return std::nullopt;
  const auto growth = steady_growth(on_host ? c.evidence.watch->host : c.evidence.watch->device);
  if (!growth) return std::nullopt;
  const auto& [from, to] = *growth;
  // It does not explain a request that is larger than all that grew.
  if (request_of(c) > to.bytes) return std::nullopt;
  const bool is_stepping = c.stage == Stage::later_step;
  Finding finding{
      is_stepping ? Confidence::high : Confidence::medium,
      std::max(to.bytes, c.profile.capacity.value_or(Bytes{})),
      fmt::format("The job's {} rose steadily, from {} after {} to {} after {}: {}.",
                  on_host ? "host RAM" : "device memory", to_string(from.bytes),
                  duration_text(from.seconds), to_string(to.bytes), duration_text(to.seconds),
                  is_stepping ? "something is kept from each step"
                              : "something is kept from each step, unless it was still loading"),
      {},
      {offer(Action::drop_references)}};
  if (on_host) {
    finding.offers = {offer(Action::reduce_host_use,
                            "Find what is kept: a list of batches or results, a cache with no "
                            "bound, or a function that is compiled anew in each step.")};
  }
  return finding;
}

std::optional<Finding> from_recording(const Case& c) {
  std::map<std::string, Bytes> lines;
  Bytes all;
  for (const Buffer& buffer : c.profile.buffers) {
    if (!piles_up(buffer)) continue;
    lines[buffer.source] += total_of(buffer);
    all += total_of(buffer);
  }
  const double share = ratio(all, total_of(c.profile));
  if (share < 0.05) return std::nullopt;
  const auto most = std::ranges::max_element(lines, {}, [](const auto& own) { return own.second; });
  return Finding{
      share >= 0.33 ? Confidence::high : Confidence::medium,
      all,
      fmt::format("Memory grows: {} made at {}, all through the recording, was never freed.",
                  to_string(most->second), most->first),
      {},
      {offer(Action::drop_references)}};
}

// Named when logged memory rises from step to step, or the job ran three steps or more before it
// failed.
std::optional<Finding> memory_growth_rule(const Case& c) {
  if (is_recording(c.profile)) return from_recording(c);
  if (auto seen = from_watch(c)) return seen;
  const bool may_grow = is_refusal(c) || c.failure.kind == FailureKind::host;
  if (!may_grow || c.failure.symptom == Symptom::host_offload) return std::nullopt;
  // Only since it last fell, which may have been a restart.
  std::vector<Figure> series;
  for (const Figure& figure : c.evidence.memory_in_use) {
    if (!series.empty() && figure.bytes < series.back().bytes) series.clear();
    series.push_back(figure);
  }
  const bool rises = series.size() >= 4 && ratio(series.back().bytes, series[1].bytes) >
                                               1.1;  // the first step makes the state
  if (rises && c.evidence.steps) {
    return Finding{Confidence::high,
                   std::max(series.back().bytes, c.profile.capacity.value_or(Bytes{})),
                   fmt::format("The memory in use rises from {} at line {} to {} at line {}: "
                               "something is kept from each step.",
                               to_string(series.front().bytes), series.front().line,
                               to_string(series.back().bytes), series.back().line),
                   {},
                   {offer(Action::drop_references)}};
  }
  if (c.stage != Stage::later_step) return std::nullopt;
  return Finding{Confidence::medium,
                 std::nullopt,
                 fmt::format("The job ran for at least {} first, so either something is kept from "
                             "each step, or this batch is larger than the others.",
                             count_of(*c.evidence.steps, "step")),
                 {},
                 {offer(Action::drop_references), offer(Action::fix_shapes)}};
}

}  // namespace

Cause memory_growth() {
  return {.id = "memory-growth",
          .title = "memory that grows from step to step",
          .meaning =
              "A job that fails after many good steps has either kept something from each step, or "
              "met a larger batch than before. A list of losses that are still device arrays is "
              "the classic leak; in PyTorch each keeps its whole graph.",
          .help =
              "Log the memory in use after each step. If it rises, find what is kept; if it is "
              "flat, look at the batch that failed.",
          .rule = memory_growth_rule};
}

}  // namespace hbmfit::causes
