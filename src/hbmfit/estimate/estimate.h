#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hbmfit/base/omission.h"
#include "hbmfit/frameworks/framework.h"
#include "hbmfit/hardware/slice.h"
#include "hbmfit/hlo/program.h"
#include "hbmfit/hlo/statement.h"
#include "hbmfit/profile/program_profile.h"

// What a program that is yet to be compiled will need on each device.
namespace hbmfit {

// Where a program is to run.
struct Target {
  Slice hardware;
  std::int64_t slices = 1;
  // Past this, the compiler recomputes values to save memory. Without it, it never does.
  std::optional<Bytes> capacity{};
  std::string capacity_note{};   // which default it is, if it is less than the device
  std::optional<Release> jax{};  // whose compiler it is, if not the newest
};

// All that a search needs of a candidate.
struct Footprint {
  ProgramTotals totals;
  std::optional<double> step_seconds{};  // unknown without a kind of device
};

struct Estimate {
  Profile profile;  // its totals are the footprint's
  std::optional<double> step_seconds{};
  std::vector<std::string> doubts{};  // what was not understood, and widened the range
  std::vector<Omission> omissions{};
};

}  // namespace hbmfit
