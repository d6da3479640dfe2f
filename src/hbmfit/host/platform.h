#pragma once

#include <string>
#include <string_view>

// Watching a machine or a job takes Linux's /proc, and isolating a script takes its namespaces.
// All else in hbmfit needs only POSIX.
namespace hbmfit::probe {

// On any other system, throws an Error which says that `command` needs Linux, and then `instead`.
void require_linux(std::string_view command, std::string_view instead);

// The path of this program, or an empty one outside Linux.
std::string own_executable();

}  // namespace hbmfit::probe
