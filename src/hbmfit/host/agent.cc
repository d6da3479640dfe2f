#include "hbmfit/host/agent.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include <fmt/core.h>
#include <unistd.h>

#include "hbmfit/base/error.h"
#include "hbmfit/host/output.h"

namespace hbmfit::probe {

namespace fs = std::filesystem;

Agent::Agent() {
  std::error_code problem;
  folder_ = fs::temp_directory_path(problem) / "hbmfit-agent-XXXXXX";
  if (problem || mkdtemp(folder_.data()) == nullptr) {
    throw Error(fmt::format("cannot make a temporary folder: {}; set TMPDIR",
                            problem ? problem.message() : std::generic_category().message(errno)));
  }
  folder_ = fs::canonical(folder_);
  const fs::path package = fs::path(folder_) / "_hbmfit_agent";
  fs::create_directory(package);
  for (const auto& [name, text] : agent_files()) write_file(package / name, text);
  write_file(folder_ + "/sitecustomize.py", "import _hbmfit_agent\n_hbmfit_agent.start()\n");
}

Agent::~Agent() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::vector<std::string> Agent::variables(std::string_view request) const {
  const char* const own = std::getenv("PYTHONPATH");
  const bool has_own = own != nullptr && *own != '\0';
  // An hbmfit command around this one keeps its request, on the line before.
  const char* const outer = std::getenv("HBMFIT_AGENT");
  return {fmt::format("PYTHONPATH={}{}{}", folder_, has_own ? ":" : "", has_own ? own : ""),
          fmt::format("HBMFIT_AGENT={}{}{}", outer ? outer : "", outer ? "\n" : "", request)};
}

}  // namespace hbmfit::probe
