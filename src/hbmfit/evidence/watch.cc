#include "hbmfit/evidence/watch.h"

#include <algorithm>
#include <array>

namespace hbmfit {

std::optional<Bytes> limit_of(const HostMemory& host) {
  return host.cgroup ? host.cgroup->limit : host.total;
}

std::optional<Growth> steady_growth(const Series& series) {
  constexpr std::size_t fewest_samples = 12;
  constexpr int parts = 5;  // of the run; the first is its start-up, and is not judged
  const std::vector<Sample>& samples = series.samples;
  if (samples.size() < fewest_samples) return std::nullopt;

  // A job frees memory as it dies, so the run ends at its highest point, which must come late.
  const double end = std::ranges::max(samples, {}, &Sample::bytes).seconds;
  if (end < 0.7 * samples.back().seconds) return std::nullopt;
  std::array<Sample, parts> highs{};
  for (const Sample& sample : samples) {
    if (sample.seconds > end) break;
    Sample& high = highs.at(std::min(static_cast<int>(parts * sample.seconds / end), parts - 1));
    if (sample.bytes >= high.bytes) high = sample;
  }
  const Bytes rise = highs.back().bytes - highs.front().bytes;
  if (rise < std::max(mib(64), highs.back().bytes / 10)) return std::nullopt;
  for (std::size_t i = 1; i < highs.size(); ++i) {
    if (highs[i].bytes - highs[i - 1].bytes < rise / 12) return std::nullopt;
  }
  return Growth{highs.front(), highs.back()};
}

}  // namespace hbmfit
