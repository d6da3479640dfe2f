#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hbmfit/base/bytes.h"

// What was seen of a job from outside, as it ran.
namespace hbmfit {

// The memory limit that binds a process, and the use that counts against it.
struct Cgroup {
  Bytes limit;
  std::optional<Bytes> used{};  // less the page cache that can be dropped
};

struct HostMemory {
  std::optional<Bytes> total{};
  std::optional<Bytes> available{};
  std::optional<Cgroup> cgroup{};  // only if its limit is below the total
  // By the kernel, for lack of memory.
  std::optional<std::int64_t> kills{};  // in this process's cgroup, or failing that anywhere
  std::optional<std::int64_t> kills_anywhere{};
};

// The cgroup's limit, or the machine's RAM.
std::optional<Bytes> limit_of(const HostMemory& host);

struct Sample {
  double seconds = 0;  // since the job started
  Bytes bytes;
};

// One memory's use by the job.
struct Series {
  std::vector<Sample> samples;  // in order; a long run's are thinned
  std::optional<Bytes> peak;    // of all that were taken
};

struct Watch {
  double seconds = 0;
  Series host;                  // resident and backed by no file, summed over the job's processes
  Series device;                // on its fullest one
  HostMemory machine;           // at the start, but with the kills that came while the job ran
  bool was_killed = false;      // the job's own process, by SIGKILL
  bool reports_a_kill = false;  // by its status, as a shell or a launcher does
};

// A rise that lasted to the end, and was neither the start-up nor one jump.
struct Growth {
  Sample from;
  Sample to;
};
std::optional<Growth> steady_growth(const Series& series);

}  // namespace hbmfit
