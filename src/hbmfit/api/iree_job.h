#pragma once

#include <string>
#include <vector>

#include "hbmfit/api/estimate.h"

namespace hbmfit {

// Whether the job's first file is an IREE module, or its options say so.
bool is_iree_job(const std::vector<std::string>& job, const JobOptions& options);

// `job` is a module and any archives of its parameters. Throws Error.
Report estimate_iree(const std::vector<std::string>& job, const JobOptions& options);

}  // namespace hbmfit
