#pragma once

#include <optional>
#include <string>

#include "hbmfit/report/devices_report.h"

namespace hbmfit {

struct DevicesOptions {
  std::optional<std::string> paste{};  // a file with a listing in it, or "-" for standard input
  std::string root{};                  // the folder that has the machine's /proc and /sys
};

// Who holds the memory: in the paste if there is one, and else on this machine. Throws Error,
// naming the input and the cause.
DevicesReport devices(const DevicesOptions& options = {});

// The same for a paste that is already in memory.
DevicesReport devices_in_text(std::string paste);

}  // namespace hbmfit
