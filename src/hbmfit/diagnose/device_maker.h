#pragma once

#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/case.h"
#include "hbmfit/hardware/vendor.h"

// Whose accelerator a job ran on: by its kind, or failing that by the words of its failure.
namespace hbmfit {

inline bool is_on_amd(const Case& c) {
  if (c.hardware.device != nullptr) return is_amd(*c.hardware.device);
  return contains_any(lower(c.failure.quote),
                      {"hiperror", "hip driver", "hip error", "hip out of", "rocm", "hsa_status"});
}

inline bool is_on_trainium(const Case& c) {
  if (c.hardware.device != nullptr) return is_trainium(*c.hardware.device);
  return contains_any(lower(c.failure.quote),
                      {"trainium", "neuroncore", "neuronx", "nrt_", "ncc_e"});
}

}  // namespace hbmfit
