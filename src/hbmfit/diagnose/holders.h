#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hbmfit/diagnose/case.h"
#include "hbmfit/evidence/listing.h"

// What a device listing says about a failure.
namespace hbmfit {

// How much of one GPU was not the failed job's. A paste does not say which holder is the job, if
// any is, so this is a range.
struct Crowding {
  std::size_t device = 0;  // a place in the listing
  Bytes total;
  Bytes sure;
  Bytes most;
  const ListedProcess* may_be_job = nullptr;  // the difference, if a process is listed for it
  bool looks_like_job = false;                // since it has the size of the framework's pool
  bool is_jobs_device = false;                // known to be, or by default
};

// A display and a few idle contexts take less of a GPU than this.
inline constexpr double notable_share = 0.15;

// Of the GPU that bears most on the failure. Nothing without a listing that has a GPU's figures.
std::optional<Crowding> crowding_of(const Case& c);

// Whether there is a listing, and it shows nobody else with much of any GPU.
bool is_alone(const Case& c);

// "Process 812 (python3, 3 h old)".
std::string title_of(const ListedProcess& process);

// "nvidia-smi (smi.txt:3)", or when a watched job's listing was taken.
std::string source_of(const Listing& listing);

// A sentence for each of the device's largest holders, and one for the rest.
std::vector<std::string> holder_lines(const Listing& listing, std::size_t device);

// What a listing shows, where no finding says it.
std::optional<std::string> note_on_listing(const Case& c, const std::vector<Finding>& findings);

}  // namespace hbmfit
