#pragma once

#include "hbmfit/hardware/catalogue.h"

// Who makes a device of the `gpu` backend, by how the names of each series start.
namespace hbmfit {

inline bool is_instinct(const Device& device) { return device.name.starts_with("MI"); }

inline bool is_amd(const Device& device) {
  return is_instinct(device) || device.name.starts_with("RX ");
}

// AWS's accelerator. It is estimated as a GPU is, but has none of a GPU's software.
inline bool is_trainium(const Device& device) { return device.name.starts_with("Trainium"); }

inline bool is_trainium(const Device* device) { return device != nullptr && is_trainium(*device); }

}  // namespace hbmfit
