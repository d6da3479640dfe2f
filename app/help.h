#pragma once

#include <string>
#include <vector>

#include "command.h"
#include "hbmfit/report/text_style.h"

// What --help prints. docs/reference.md is generated from it, by tests/reference.py.
namespace hbmfit::app {

std::string main_help(const std::vector<Command>& commands, const TextStyle& style);
std::string command_help(const Command& command, const TextStyle& style);

}  // namespace hbmfit::app
