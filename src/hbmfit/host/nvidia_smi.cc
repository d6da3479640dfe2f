// NVIDIA's GPUs as nvidia-smi lists them, for a process that cannot load NVML.

#include <utility>

#include <fmt/core.h>

#include "hbmfit/base/input.h"
#include "hbmfit/base/text.h"
#include "hbmfit/host/child.h"
#include "hbmfit/host/machine.h"
#include "hbmfit/read/log/listing/listing.h"

namespace hbmfit::probe {

bool add_gpus_from_nvidia_smi(Listing& listing) {
  const Captured child = run_captured({"nvidia-smi"}, {});
  if (child.start_error != 0) return false;
  std::vector<Listing> tables = log::read_listings(
      log::scan(*open_memory(child.output), {log::listing_needles()}).excerpts, "nvidia-smi");
  if (tables.empty()) {
    constexpr std::size_t longest = 200;
    const std::string said = child.output + child.errors;
    const std::string_view reason = trim(said).substr(0, trim(said).find('\n'));
    listing.notes.push_back(fmt::format("NVIDIA's GPUs cannot be listed: nvidia-smi says \"{}\".",
                                        printable(reason.substr(0, longest))));
    return true;
  }
  const std::size_t first = listing.devices.size();
  for (ListedDevice& device : tables.front().devices) {
    if (device.parent) *device.parent += first;
    listing.devices.push_back(std::move(device));
  }
  // The table cuts each command short, so that is left to be read from /proc.
  for (const ListedProcess& process : tables.front().processes) {
    if (!process.device) continue;
    listing.processes.push_back({.pid = process.pid,
                                 .device = first + *process.device,
                                 .bytes = process.bytes,
                                 .only_draws = process.only_draws});
  }
  return true;
}

}  // namespace hbmfit::probe
