#pragma once

#include <string>

namespace hbmfit {

// Each program in the file as hbmfit holds it, in HLO's text. Throws Error, naming the file.
std::string program_text(const std::string& path);

}  // namespace hbmfit
