#include "hbmfit/evidence/listing.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "hbmfit/base/text.h"

namespace hbmfit {

std::string_view to_string(Vendor vendor) {
  constexpr std::array names = {"nvidia", "amd", "google"};
  return names.at(static_cast<std::size_t>(vendor));
}

std::optional<Bytes> taken_on(const ListedDevice& device) {
  if (device.used || !device.total) return device.used;
  if (device.free)
    return std::max(*device.total - *device.free - device.reserved.value_or(Bytes{}), Bytes{});
  if (device.used_share) return scale(*device.total, *device.used_share);
  return std::nullopt;
}

bool has_slices(const Listing& listing, std::size_t device) {
  return device + 1 < listing.devices.size() && listing.devices[device + 1].parent == device;
}

std::vector<const ListedProcess*> holders_of(const Listing& listing, std::size_t device) {
  std::vector<const ListedProcess*> holders;
  for (const ListedProcess& process : listing.processes) {
    if (process.device == device || (process.device_index.empty() && listing.devices.size() == 1))
      holders.push_back(&process);
  }
  std::ranges::stable_sort(holders, std::greater(), &ListedProcess::bytes);
  return holders;
}

std::optional<Bytes> unaccounted_on(const Listing& listing, std::size_t device) {
  std::optional<Bytes> rest = taken_on(listing.devices.at(device));
  const auto may_be_anywhere = [](const ListedProcess& process) {
    return !process.device && process.bytes != Bytes{};
  };
  if (!rest || !listing.lists_processes || has_slices(listing, device) ||
      (listing.devices.size() > 1 && std::ranges::any_of(listing.processes, may_be_anywhere))) {
    return std::nullopt;
  }
  for (const ListedProcess* holder : holders_of(listing, device)) {
    if (!holder->bytes) return std::nullopt;
    *rest -= std::min(*rest, *holder->bytes);
  }
  return rest;
}

std::optional<Bytes> held_beside_job(const Listing& listing, std::size_t device) {
  std::optional<Bytes> rest = taken_on(listing.devices.at(device));
  for (const ListedProcess* holder : holders_of(listing, device)) {
    if (!holder->is_job) continue;
    if (!rest || !holder->bytes) return std::nullopt;
    *rest -= std::min(*rest, *holder->bytes);
  }
  return rest;
}

std::optional<Bytes> size_of_each_gpu(const Listing& listing) {
  std::optional<Bytes> size;
  for (std::size_t i = 0; i < listing.devices.size(); ++i) {
    const ListedDevice& device = listing.devices[i];
    if (has_slices(listing, i)) continue;
    if (device.vendor == Vendor::google || device.total < mib(1)) return std::nullopt;
    // The one that drives a display can be a little smaller.
    const double relative = ratio(*device.total, size.value_or(*device.total));
    if (relative < 0.99 || relative > 1.01) return std::nullopt;
    size = std::min(*device.total, size.value_or(*device.total));
  }
  return size;
}

std::string title_of(const ListedDevice& device) {
  return fmt::format("{} {}",
                     device.vendor == Vendor::google ? "TPU"
                     : contains(device.index, "/")   ? "MIG slice"
                                                     : "GPU",
                     device.index);
}

std::string duration_text(double seconds) {
  constexpr double minute = 60;
  constexpr double hour = 60 * minute;
  constexpr double day = 24 * hour;
  if (seconds < 2 * minute) return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 1 : 0);
  if (seconds < 2 * hour) return fmt::format("{:.0f} min", seconds / minute);
  if (seconds < 2 * day) return fmt::format("{:.0f} h", seconds / hour);
  return fmt::format("{:.0f} days", seconds / day);
}

}  // namespace hbmfit
