// NVIDIA's GPUs. The calls and layouts are those that nvml.h documents; the library is looked up at
// run time, so that building needs no part of CUDA.

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include <dlfcn.h>
#include <fmt/core.h>

#include "hbmfit/host/files.h"
#include "hbmfit/host/machine.h"

namespace hbmfit::probe {
namespace {

using Handle = void*;

constexpr int success = 0;
constexpr int not_supported = 3;
constexpr int no_permission = 4;
constexpr int too_small = 7;
constexpr int no_driver = 9;
constexpr int no_function = 13;

std::string meaning_of(int status) {
  switch (status) {
    case not_supported:
      return "that is not supported";
    case no_permission:
      return "this user has no permission";
    case too_small:
      return "the list kept growing";
    case no_driver:
      return "the driver is not loaded";
    case no_function:
      return "the library is too old";
    case 15:
      return "the GPU has fallen off the bus";
    case 16:
      return "the GPU needs a reset";
    case 17:
      return "the operating system blocks access";
    case 18:
      return "the driver and the library differ in version, as after an upgrade with no reboot";
    default:
      return fmt::format("NVML gave error {}", status);
  }
}

template <typename... Arguments>
int call(void* library, const std::string& name, Arguments... arguments) {
  void* const function = dlsym(library, name.c_str());
  return function == nullptr ? no_function
                             : reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

std::string text_from(void* library, const char* function, Handle device) {
  constexpr unsigned longest = 96;
  std::array<char, longest + 1> text{};
  return call(library, function, device, text.data(), longest) == success ? text.data() : "";
}

// All ones stands for "not available".
std::optional<Bytes> known(std::uint64_t count) {
  return count < (std::uint64_t{1} << 50) ? std::optional(Bytes{static_cast<std::int64_t>(count)})
                                          : std::nullopt;
}

int read_memory(void* library, Handle handle, ListedDevice& device) {
  struct {
    std::uint32_t version = 0x02000028;  // 2, and this struct's size
    std::uint64_t total = 0, reserved = 0, free = 0, used = 0;
  } memory;
  int status = call(library, "nvmlDeviceGetMemoryInfo_v2", handle, static_cast<void*>(&memory));
  if (status == success) {
    device.reserved = known(memory.reserved);
  } else {
    std::array<std::uint64_t, 3> old{};  // whose `used` includes the reserve
    status = call(library, "nvmlDeviceGetMemoryInfo", handle, static_cast<void*>(old.data()));
    memory = {.total = old[0], .free = old[1], .used = old[2]};
  }
  if (status != success || memory.total == 0) {
    device.reserved.reset();
    return status == success ? not_supported : status;
  }
  device.total = known(memory.total);
  device.used = known(memory.used);
  device.free = known(memory.free);
  return success;
}

// A record starts with a pid of 32 bits, and has the size at byte 8. It is 16 or 24 bytes long, by
// the call's version, but early 535 drivers wrote 32.
constexpr std::size_t longest_record = 32;
constexpr unsigned char unwritten = 0xA5;

// The driver writes no more than its records, so the first untouched byte shows their length.
std::size_t stride_of(std::span<const unsigned char> records, std::size_t count,
                      std::size_t usual) {
  const auto is_written = [](unsigned char byte) { return byte != unwritten; };
  return std::ranges::any_of(records.subspan(count * usual, count * (longest_record - usual)),
                             is_written)
             ? longest_record
             : usual;
}

int read_processes(void* library, const std::string& function, std::size_t usual, Handle handle,
                   std::vector<ListedProcess>& processes) {
  constexpr int most_tries = 8;
  constexpr unsigned spare = 16;  // for those that start between two calls
  constexpr unsigned most = 1 << 16;
  unsigned count = 0;
  int status = too_small;
  std::vector<unsigned char> records;
  for (int i = 0; i < most_tries && status == too_small; ++i) {
    count = std::min(count, most) * 2 + spare;
    records.assign(count * longest_record, unwritten);
    status = call(library, function, handle, &count, static_cast<void*>(records.data()));
  }
  if (status != success) return status;
  const std::size_t length = std::min<std::size_t>(count, records.size() / longest_record);
  const std::size_t stride = stride_of(records, length, usual);
  for (std::size_t i = 0; i < length; ++i) {
    std::uint32_t pid = 0;
    std::uint64_t bytes = 0;
    std::memcpy(&pid, &records[i * stride], sizeof pid);
    std::memcpy(&bytes, &records[i * stride + 8], sizeof bytes);
    processes.push_back({.pid = pid, .bytes = known(bytes)});
  }
  return success;
}

// Gives the status of the list that matters, that of the processes that compute.
int add_holders(void* library, Handle handle, Listing& listing) {
  const std::size_t device = listing.devices.size() - 1;
  int result = success;
  for (const std::string_view kind : {"Compute", "MPSCompute", "Graphics"}) {
    std::vector<ListedProcess> found;
    int status = no_function;
    for (const std::string_view version : {"_v3", "_v2", ""}) {
      if (status != no_function) break;
      status =
          read_processes(library, fmt::format("nvmlDeviceGet{}RunningProcesses{}", kind, version),
                         version.empty() ? 16 : 24, handle, found);
    }
    if (kind == "Compute") result = status;
    for (ListedProcess& process : found) {
      process.device = device;
      process.only_draws = kind == "Graphics";
      const auto is_same = [&](const ListedProcess& other) {
        return other.pid == process.pid && other.device == device;
      };
      if (std::ranges::none_of(listing.processes, is_same)) listing.processes.push_back(process);
    }
  }
  return result;
}

void add_device(void* library, Handle handle, ListedDevice device, bool is_split,
                Listing& listing) {
  device.name = text_from(library, "nvmlDeviceGetName", handle);
  device.uuid = text_from(library, "nvmlDeviceGetUUID", handle);
  const int memory = read_memory(library, handle, device);
  const std::string title = title_of(device);
  listing.devices.push_back(std::move(device));
  // A GPU that is split answers only to root, and its slices say the same.
  if (is_split) return;
  if (memory == not_supported) {
    listing.notes.push_back(title + " reports no memory of its own. It may share the host's.");
  } else if (memory != success) {
    listing.notes.push_back(fmt::format("{}'s memory is unknown: {}.", title, meaning_of(memory)));
  }
  if (const int status = add_holders(library, handle, listing);
      status != success && (status != memory || status == not_supported)) {
    listing.notes.push_back(
        fmt::format("{}'s holders are unknown: {}.", title, meaning_of(status)));
  }
}

void add_slices(void* library, Handle handle, Listing& listing) {
  constexpr unsigned most = 64;
  const std::size_t parent = listing.devices.size() - 1;
  unsigned count = 0;
  call(library, "nvmlDeviceGetMaxMigDeviceCount", handle, &count);
  for (unsigned i = 0; i < std::min(count, most); ++i) {
    Handle slice = nullptr;
    if (call(library, "nvmlDeviceGetMigDeviceHandleByIndex", handle, i, &slice) != success)
      continue;
    unsigned instance = i;
    unsigned compute = 0;
    call(library, "nvmlDeviceGetGpuInstanceId", slice, &instance);
    call(library, "nvmlDeviceGetComputeInstanceId", slice, &compute);
    const std::string index =
        fmt::format("{}/{}/{}", listing.devices[parent].index, instance, compute);
    add_device(library, slice, {.index = index, .parent = parent}, false, listing);
  }
}

bool has_nvidia_card(const std::string& root) {
  const std::string bus = root + "/sys/bus/pci/devices/";
  return std::ranges::any_of(names_in(bus), [&](const std::string& address) {
    return text_of(bus + address + "/vendor") == "0x10de" &&
           text_of(bus + address + "/class").starts_with("0x03");
  });
}

}  // namespace

// It is never unloaded: it may have started threads, or be in use by the rest of the process.
Nvml::Nvml() : library_(dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE)) {
  if (library_ != nullptr) status_ = call(library_, "nvmlInit_v2");
}

Nvml::~Nvml() {
  if (library_ == nullptr) return;
  if (status_ == success) call(library_, "nvmlShutdown");
  dlclose(library_);
}

void Nvml::add_gpus(const std::string& root, Listing& listing) const {
  if (library_ == nullptr) {
    if (!add_gpus_from_nvidia_smi(listing) && has_nvidia_card(root)) {
      listing.notes.emplace_back(
          "There is an NVIDIA card, but no `nvidia-smi` on PATH, and `libnvidia-ml.so.1` cannot be "
          "loaded. Install the driver, or start the container with `--gpus all`.");
    }
    return;
  }
  unsigned count = 0;
  if (const int status =
          status_ != success ? status_ : call(library_, "nvmlDeviceGetCount_v2", &count);
      status != success) {
    return listing.notes.push_back(
        fmt::format("NVIDIA's GPUs cannot be listed: {}.", meaning_of(status)));
  }
  for (unsigned i = 0; i < count; ++i) {
    const ListedDevice device{.index = std::to_string(i)};
    Handle handle = nullptr;
    if (const int status = call(library_, "nvmlDeviceGetHandleByIndex_v2", i, &handle);
        status != success) {
      listing.devices.push_back(device);
      listing.notes.push_back(fmt::format("GPU {} cannot be asked: {}.", i, meaning_of(status)));
      continue;
    }
    unsigned mode = 0;
    unsigned pending = 0;
    const bool is_split =
        call(library_, "nvmlDeviceGetMigMode", handle, &mode, &pending) == success && mode == 1;
    add_device(library_, handle, device, is_split, listing);
    if (is_split) add_slices(library_, handle, listing);
  }
}

}  // namespace hbmfit::probe
