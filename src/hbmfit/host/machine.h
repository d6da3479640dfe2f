#pragma once

#include <string>

#include "hbmfit/evidence/listing.h"
#include "hbmfit/evidence/watch.h"

// This machine's memories. Nothing here needs root, opens a device for work, takes a lock or
// signals a process. `root` goes before /proc and /sys, and is usually empty.
namespace hbmfit::probe {

HostMemory host_memory(const std::string& root);

// NVIDIA's management library, if the machine has it. Loading it is slow, so it is kept. Where it
// cannot be loaded, as in the static command, each look runs nvidia-smi.
class Nvml {
 public:
  Nvml();
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  void add_gpus(const std::string& root, Listing& listing) const;

 private:
  void* library_ = nullptr;
  int status_ = 0;  // of its initialisation
};

// Gives whether nvidia-smi could be started.
bool add_gpus_from_nvidia_smi(Listing& listing);

void add_amd_gpus(const std::string& root, Listing& listing);
void add_tpus(const std::string& root, Listing& listing);

// Of every vendor, with each holder described.
Listing list_devices(const std::string& root, const Nvml& nvml);

}  // namespace hbmfit::probe
