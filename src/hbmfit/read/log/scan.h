#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hbmfit/base/input.h"
#include "hbmfit/base/limits.h"

namespace hbmfit::log {

// A stretch of a log, as it was stored.
struct Excerpt {
  std::int64_t first_line = 1;
  std::string text;
};

// Reads a log of any length in bounded memory, and keeps what may matter: all of a short log; of
// a long one, its start, its end and the surroundings of the needles, which match in any case.
// Throws Error past the limit.
std::vector<Excerpt> scan(Stream& stream, const std::vector<std::string>& needles,
                          std::int64_t limit = limits::log_bytes);

}  // namespace hbmfit::log
