#include "hbmfit/diagnose/watched.h"

#include <fmt/core.h>

#include "hbmfit/base/text.h"

namespace hbmfit {
namespace {

// Slurm, systemd-oomd and earlyoom kill by themselves near a limit, which the kernel does not
// count.
bool was_near_limit(const Watch& watch) {
  const auto limit = limit_of(watch.machine);
  return limit && ratio(watch.host.peak.value_or(Bytes{}), *limit) > 0.8;
}

// What a launcher reports may have happened on another machine, so only the job's own end counts.
bool was_killed_for_other_reason(const Watch& watch) {
  return watch.was_killed && watch.machine.kills == 0 &&
         watch.machine.kills_anywhere.value_or(0) == 0 && !was_near_limit(watch);
}

}  // namespace

void add_kill(Evidence& evidence, const Watch& watch, const std::string& input) {
  Failure& failure = evidence.failure;
  // A launcher reports that a worker was killed, and then exits by itself.
  const bool is_reported = failure.kind == FailureKind::host && failure.symptom == Symptom::killed;
  if (!watch.was_killed && !watch.reports_a_kill && !is_reported) return;
  const bool is_open = is_reported || failure.kind == FailureKind::none;
  const bool is_counted = watch.machine.kills > 0;
  if (!is_counted && !is_open) return;
  if (was_killed_for_other_reason(watch)) {
    failure = {};
    return;
  }
  if (!is_open) evidence.others.push_back(failure);
  if (!is_reported) {
    failure = {.kind = FailureKind::host, .input = input, .quote = "SIGKILL"};
    evidence.frames.clear();
    evidence.went_on = false;
  }
  failure.symptom = is_counted ? Symptom::killed_for_memory : Symptom::killed;
  failure.firmness = is_counted ? Firmness::stated : Firmness::hint;
  // The last sample may be long before the kill.
  if (is_counted && was_near_limit(watch) && watch.host.peak <= limit_of(watch.machine)) {
    failure.figures[Quantity::used] = {*watch.host.peak};
    failure.figures[Quantity::capacity] = {*limit_of(watch.machine)};
  }
}

std::vector<std::string> notes_on(const Watch& watch) {
  std::vector<std::string> notes;
  std::vector<std::string> peaks;
  if (watch.device.peak) peaks.push_back(to_string(*watch.device.peak) + " of a device");
  if (watch.host.peak) {
    const auto limit = limit_of(watch.machine);
    peaks.push_back(fmt::format("{} of {}", to_string(*watch.host.peak),
                                !limit ? "host RAM"
                                : watch.machine.cgroup
                                    ? fmt::format("its cgroup's {} of RAM", to_string(*limit))
                                    : fmt::format("the host's {} of RAM", to_string(*limit))));
  }
  // A job that ends at once has only been seen starting.
  if (!peaks.empty() && watch.host.samples.size() > 1)
    notes.push_back(fmt::format("It was seen to hold up to {}.", join_words(peaks, "and")));
  if (was_killed_for_other_reason(watch)) {
    notes.emplace_back(
        "The kernel killed nothing for lack of memory meanwhile, so look for a time limit, a "
        "scheduler or a person.");
  }
  return notes;
}

}  // namespace hbmfit
