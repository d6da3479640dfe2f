// TPUs. The PCI bus has the chips, and whoever has a chip's file open holds all of it. Only that
// process's runtime knows how much is in use.

#include <algorithm>
#include <array>

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/types.h>
#ifdef __linux__
#include <sys/sysmacros.h>
#endif

#include "hbmfit/base/text.h"
#include "hbmfit/hardware/catalogue.h"
#include "hbmfit/host/files.h"
#include "hbmfit/host/machine.h"
#include "hbmfit/host/processes.h"

namespace hbmfit::probe {
namespace {

struct Model {
  std::string_view device;
  std::string_view subsystem;  // empty for any
  std::string_view kind;       // in the catalogue, if it is there
  int devices = 1;             // behind one PCI function
  bool uses_vfio = true;
};

// From tpu_info/device.py in AI-Hypercomputer/cloud-accelerator-diagnostics, and for the last three
// jax/_src/hardware_utils.py.
constexpr auto models = std::to_array<Model>({{"0x0027", "0x004e", "v2", 2, false},
                                              {"0x0027", "0x004f", "v3", 2, false},
                                              {"0x005e", "", "v4", 1, false},
                                              {"0x0063", "", "v5e"},
                                              {"0x0062", "", "v5p"},
                                              {"0x006f", "", "v6e"},
                                              {"0x0076", "", "tpu7x"},
                                              {"0x0083", "", "tpu8i"},
                                              {"0x007c", "", "tpu8t"},
                                              {"0x0056", "", ""}});

const Model* model_at(const std::string& folder) {
  if (text_of(folder + "/vendor") != "0x1ae0") return nullptr;
  const std::string device = text_of(folder + "/device");
  const std::string subsystem = text_of(folder + "/subsystem_device");
  const auto* const found = std::ranges::find_if(models, [&](const Model& model) {
    return model.device == device && (model.subsystem.empty() || model.subsystem == subsystem);
  });
  return found == models.end() ? nullptr : found;
}

std::string file_of(const Model& model, const std::string& folder, std::size_t chip) {
  if (model.uses_vfio)
    return fmt::format("/dev/vfio/{}", file_name(link_of(folder + "/iommu_group")));
  const std::vector<std::string> named = names_in(folder + "/accel");
  return named.empty() ? fmt::format("/dev/accel{}", chip) : "/dev/" + named.front();
}

// /proc/locks shows even another user's lock, with no need to open the file.
std::optional<std::int64_t> holder_of_lock(const std::string& root) {
  struct stat file{};
  if (stat((root + "/tmp/libtpu_lockfile").c_str(), &file) != 0) return std::nullopt;
  const std::string id =
      fmt::format(" {:02x}:{:02x}:{} ", major(file.st_dev), minor(file.st_dev), file.st_ino);
  const std::string locks = text_of(root + "/proc/locks");
  for (const std::string_view line : split(locks, '\n')) {
    if (!contains(line, id) || contains(line, "->")) continue;  // which marks one that waits
    const auto pid = parse_integer(split(line.substr(0, line.find(id)), ' ').back());
    if (pid > 0) return pid;
  }
  return std::nullopt;
}

}  // namespace

void add_tpus(const std::string& root, Listing& listing) {
  const std::size_t first = listing.devices.size();
  const std::string bus = root + "/sys/bus/pci/devices/";
  std::size_t chips = 0;
  for (const std::string& address : names_in(bus)) {
    const Model* const model = model_at(bus + address);
    if (model == nullptr) continue;
    const Device* const known = model->kind.empty() ? nullptr : find_device(model->kind);
    const std::string file = file_of(*model, bus + address, chips++);
    for (int i = 0; i < model->devices; ++i) {
      listing.devices.push_back(
          {.vendor = Vendor::google,
           .index = std::to_string(listing.devices.size() - first),
           .name = known != nullptr ? known->name
                                    : std::string(trim(fmt::format("TPU {}", model->kind))),
           .address = file,
           .total = known != nullptr ? std::optional(known->usable) : std::nullopt});
    }
  }
  if (chips == 0) return;

  const std::size_t others = listing.processes.size();
  const OpenDevices open = open_devices(root);
  for (std::size_t i = first; i < listing.devices.size(); ++i) {
    std::int64_t last = 0;
    for (const OpenDevice& file : open.files) {
      if (file.path != listing.devices[i].address || file.pid == last) continue;
      listing.processes.push_back({.pid = file.pid, .device = i});
      last = file.pid;
    }
  }
  const bool has_holder = listing.processes.size() > others;
  if (const auto pid = has_holder ? std::nullopt : holder_of_lock(root)) {
    for (std::size_t i = first; i < listing.devices.size(); ++i)
      listing.processes.push_back({.pid = *pid, .device = i});
    listing.notes.push_back(fmt::format(
        "Process {} has libtpu's lock, so it is taken to hold every chip of this host.", *pid));
  } else if (!has_holder && !open.is_complete) {
    listing.notes.emplace_back(
        "Other users' and other containers' processes cannot be seen, and one may hold a TPU. Run "
        "this with `sudo`, on the host.");
  }
  listing.notes.emplace_back(
      "A TPU's size is the catalogue's. Only its holder knows its use, which `tpu-info` asks for.");
}

}  // namespace hbmfit::probe
