#pragma once

#include <functional>
#include <map>
#include <string>

#include "hbmfit/hardware/catalogue.h"

namespace hbmfit::compiler {

// The figures of one kind of GPU by which XLA prices a kernel. Times are in the bytes that memory
// could deliver meanwhile.
struct KernelCosts {
  double flops_per_byte = 0;  // of its plain arithmetic units, not its tensor cores
  double cache_size = 0;      // bytes of L2
  double launch_time = 0;     // a microsecond
  std::map<std::string, double, std::less<>> cycles{};  // by opcode, for the costly ones
  bool is_hopper = false;  // the only generation on which estimates are calibrated
};

// From data/gpu_targets.json. A device that is not there is given an H100's.
const KernelCosts& kernel_costs_of(const Device& device);

}  // namespace hbmfit::compiler
