#pragma once

#include <string>
#include <vector>

#include "hbmfit/evidence/listing.h"
#include "hbmfit/read/log/scan.h"

// The output of nvidia-smi, rocm-smi, amd-smi and tpu-info, alone or anywhere in a log.
namespace hbmfit::log {

// The words by which a long log's listings are found.
const std::vector<std::string>& listing_needles();

// In order. The outputs of several commands make one listing, until a device's use is stated again.
std::vector<Listing> read_listings(const std::vector<Excerpt>& excerpts, const std::string& name);

}  // namespace hbmfit::log
