#pragma once

#include <optional>
#include <string>

#include "hbmfit/evidence/listing.h"
#include "hbmfit/evidence/watch.h"
#include "hbmfit/report/text_style.h"

namespace hbmfit {

// Who holds the memory, on this machine or in a paste.
struct DevicesReport {
  Listing listing;
  std::optional<HostMemory> host{};  // only of this machine
};

// Each ends with a newline.
std::string devices_text(const DevicesReport& report, const TextStyle& style);
std::string devices_json(const DevicesReport& report);

}  // namespace hbmfit
