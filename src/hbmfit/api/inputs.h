#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hbmfit/evidence/evidence.h"
#include "hbmfit/memory/program_profile.h"
#include "hbmfit/report/report.h"

namespace hbmfit {

// One compiled program, read.
struct Module {
  ModuleSummary summary;
  Backend backend = Backend::unknown;
  Framework framework = Framework::unknown;
  Profile profile;
};

// All that some files and folders hold.
struct Inputs {
  std::vector<Evidence> logs;
  std::vector<Module> modules;          // largest first
  std::vector<std::string> uncompiled;  // modules of a dump that lack their last stage
  std::vector<std::string> warnings;
};

// `backend` is used for a program that does not show its own. Throws Error, naming the file.
Inputs read_inputs(const std::vector<std::string>& paths, Backend backend,
                   Coverage coverage = Coverage::peak);

// The largest of those with this name, with or without its "jit_", or with this number in a dump.
// Throws Error, with the names that there are.
const Module& choose_module(const std::vector<Module>& modules,
                            const std::optional<std::string>& name);

bool is_called(const ModuleSummary& module, const std::string& name);

std::string name_of_input(const std::string& path);

}  // namespace hbmfit
