#pragma once

#include <optional>

#include "hbmfit/model/step.h"
#include "hbmfit/plan/estimate.h"
#include "hbmfit/plan/remedy.h"

namespace hbmfit {

// A model on some hardware.
struct ModelJob {
  Architecture model;
  Target target;  // its capacity is what other residents leave
  std::optional<Bytes> host_memory{};
  int doubts = 0;  // settings that were read and are not modelled
};

// One way to run it, estimated.
struct Trial {
  Settings settings;
  StepSizes sizes{};
  ProgramTotals totals{};
  double seconds = 0;  // of one step through all stages; 0 without a kind of device
  Verdict verdict = Verdict::unknown;
};

// The settings must fit the model. The first is for searching: a loop stands in for the training
// of many unrolled layers, which needs the same or less and takes seconds to estimate.
Trial try_out(const ModelJob& job, const Settings& settings);
Trial try_out(const ModelJob& job, const Settings& settings, Estimate& estimate, Coverage coverage);

// What all the devices of one host offload to it.
Bytes offloaded_to_host(const ModelJob& job, const ProgramTotals& totals);

// The devices that run one stage of a pipeline.
Target stage_target(const ModelJob& job, const Settings& settings);

// The counts of devices that can be had of a kind, smallest first.
std::vector<std::int64_t> slice_sizes(const Device& device, Task task);

// The same job on so many devices of a kind, in each slice.
ModelJob resized(ModelJob job, std::int64_t devices);

}  // namespace hbmfit
