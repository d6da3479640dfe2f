#pragma once

#include "hbmfit/estimate/estimate.h"
#include "hbmfit/estimate/range.h"
#include "hbmfit/rewrite/what_if.h"
#include "hbmfit/xla/emit.h"

// Estimates of a program that may have been changed.
namespace hbmfit {

// A GPU's where the target names no back end, with an H100's or a v5e's speeds if no device.
compiler::Machine machine_of(const Target& target);

// A value that takes much of a device's memory, although more devices could share it.
struct Unsplit {
  Id node = 0;  // in Compilation::whole
  Bytes bytes{};
  std::int64_t copies = 1;  // the devices that hold the same part of it
  PartitionSpec spec{};     // that would split it further
};

// Two thirds of the work of a prediction, which is enough to rule out most candidates.
struct Sketch {
  compiler::Compilation compilation;  // begun, and not finished
  std::vector<std::string> doubts{};  // about the changes
  bool is_guessed = false;            // as in Changed
};

Sketch sketch_of(const Changed& changed, const Target& target);

// With nothing padded or recomputed, no gaps, and a range.
ProgramTotals rough_totals(const Sketch& sketch, const Target& target);

struct Prediction {
  compiler::Compilation compilation;
  Program program{};  // scheduled, for one device
  compiler::Emitted nodes{};
  MemoryMap map{};
  std::optional<double> step_seconds{};
  Uncertainty uncertainty{};
};

Prediction finished(Sketch sketch, const Target& target);
Prediction predict(const Changed& changed, const Target& target);

// Lowers the bottom of the range by what Triton's kernels would save. That takes about a third of
// the time of a prediction, so it is for those that are shown, and not for each candidate of a
// search.
void allow_for_triton(Prediction& prediction, const Target& target);

Footprint footprint_of(const Prediction& prediction);

// `lowered` gives the name and the source lines.
Estimate estimate_of(Prediction prediction, const Program& lowered, Coverage coverage);

// Largest first.
std::vector<Unsplit> unsplit_values(const compiler::Compilation& compilation);

}  // namespace hbmfit
