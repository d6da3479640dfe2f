#pragma once

#include <string>
#include <vector>

#include "hbmfit/api/estimate.h"

namespace hbmfit {

// By its content. False for a pipe, which can be read only once.
bool is_iree_module(const std::string& path);

// Whether one of the job's files is an IREE module, or its options say so.
bool is_iree_job(const std::vector<std::string>& job, const JobOptions& options);

// `job` is a module and any archives of its parameters. Throws Error.
Report estimate_iree(const std::vector<std::string>& job, const JobOptions& options);

}  // namespace hbmfit
