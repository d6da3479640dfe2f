#include "hbmfit/host/platform.h"

#include <filesystem>

#include <fmt/core.h>

#include "hbmfit/base/error.h"

namespace hbmfit::probe {
namespace {

#ifdef __linux__
constexpr bool is_linux = true;
#else
constexpr bool is_linux = false;
#endif

}  // namespace

void require_linux(std::string_view command, std::string_view instead) {
  if (!is_linux) throw Error(fmt::format("{} works only on Linux; {}", command, instead));
}

std::string own_executable() {
  return is_linux ? std::filesystem::read_symlink("/proc/self/exe").string() : "";
}

}  // namespace hbmfit::probe
