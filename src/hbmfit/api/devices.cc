#include "hbmfit/api/devices.h"

#include <algorithm>
#include <filesystem>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/naming.h"
#include "hbmfit/host/machine.h"
#include "hbmfit/host/platform.h"
#include "hbmfit/job/load/inputs.h"
#include "hbmfit/read/log/cloud_logging.h"
#include "hbmfit/read/log/listing/listing.h"

namespace hbmfit {
namespace {

std::pair<std::size_t, bool> fullness(const Listing& listing) {
  return {listing.devices.size(), listing.lists_processes};
}

DevicesReport read_paste(std::unique_ptr<Stream> stored, const std::string& name) {
  std::vector<Listing> listings = log::read_listings(
      log::scan(*log::as_written(*decode_text(std::move(stored))), {log::listing_needles()})
          .excerpts,
      name);
  if (listings.empty()) {
    throw Error(
        "has no listing of devices or of their processes; paste what nvidia-smi, rocm-smi, amd-smi "
        "or tpu-info prints, with its heading");
  }
  // The last may be cut short.
  DevicesReport report{*std::ranges::max_element(listings.rbegin(), listings.rend(), {}, fullness)};
  if (listings.size() > 1) {
    report.listing.notes.push_back(
        fmt::format("There are several listings. This is the last of the fullest, from line {}.",
                    report.listing.line));
  }
  return report;
}

}  // namespace

DevicesReport devices(const DevicesOptions& options) {
  if (options.paste) {
    const std::string name = name_of_input(*options.paste);
    return naming(name, [&] { return read_paste(open_file(*options.paste), name); });
  }
  probe::require_linux("listing this machine's devices",
                       "give a file with what nvidia-smi, rocm-smi, amd-smi or tpu-info printed");
  if (std::error_code ignored; !std::filesystem::is_directory(options.root + "/proc", ignored)) {
    throw Error(
        fmt::format("{}/proc: there is no such folder, so only a paste can be read", options.root));
  }
  return {probe::list_devices(options.root, probe::Nvml()), probe::host_memory(options.root)};
}

DevicesReport devices_in_text(std::string paste) {
  return naming("paste", [&] { return read_paste(open_memory(std::move(paste)), "paste"); });
}

}  // namespace hbmfit
