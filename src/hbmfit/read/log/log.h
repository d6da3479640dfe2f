#pragma once

#include <string>

#include "hbmfit/base/input.h"
#include "hbmfit/evidence/evidence.h"

namespace hbmfit {

// What the log in `text` says, in any dialect. `name` is the input's, for the report. Throws Error,
// with a message that leaves naming the input to the caller.
Evidence read_log(Stream& text, const std::string& name);

// The same for a job's output as it comes, which has no limit to its length.
Evidence read_endless_log(Stream& text, const std::string& name);

}  // namespace hbmfit
