#pragma once

#include <string>
#include <vector>

#include "hbmfit/evidence/evidence.h"
#include "hbmfit/evidence/watch.h"

// What watching a job adds to its output.
namespace hbmfit {

// The kernel kills for memory without a word, but counts its kills. `input` names the output.
void add_kill(Evidence& evidence, const Watch& watch, const std::string& input);

// Sentences on what it used.
std::vector<std::string> notes_on(const Watch& watch);

}  // namespace hbmfit
