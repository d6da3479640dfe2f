#pragma once

#include <string>
#include <vector>

#include "hbmfit/base/omission.h"
#include "hbmfit/profile/profile.h"
#include "hbmfit/xla/pipeline.h"

// How far the compiler may be from our prediction. docs/figures.md has the calibration.
namespace hbmfit {

struct Uncertainty {
  Backend backend = Backend::gpu;
  // What loops carry is fixed by the program. All other temporaries are the compiler's choice.
  double carried = 0;
  double widening = 0;  // on both sides, as a share of the temporaries
  double risk = 0;      // above, as a share of those that are the compiler's choice
  double extra = 0;     // above, in bytes
  std::vector<std::string> doubts{};
  double avoidable = 0;  // below, in bytes: what another choice of kernels would not need
  std::vector<Omission> omissions{};
  double least_above = 0;  // in bytes: the range reaches at least this far
  // On a GPU, in bytes.
  double largest = 0;    // the largest temporary
  double added = 0;      // the largest array that some choice of the compiler would add
  double spared = 0;     // below: what another order or cut would not need
  double live_peak = 0;  // of the temporaries and results
};

// `doubts` are about a change to the program. If it `is_guessed`, the range is wider.
Uncertainty uncertainty_of(const compiler::Compilation& compilation,
                           const compiler::Machine& machine, std::vector<std::string> doubts,
                           bool is_guessed);

void add_range(const Uncertainty& uncertainty, ProgramTotals& totals);

}  // namespace hbmfit
