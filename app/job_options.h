#pragma once

#include <string_view>

#include "command.h"
#include "hbmfit/job/job_options.h"

namespace hbmfit::app {

// With its group in --help. `name` is one of job_options().
Option job_option(std::string_view name);

// Adds the settings of a job that the command does not have already; a program's own only if asked.
std::vector<Option> with_job_options(std::vector<Option> own, bool takes_program);

// --function and --input, which `explain`, `estimate` and `plan` share.
std::vector<Option> with_iree_options(std::vector<Option> own);

JobOptions job_options_of(const Arguments& arguments);

// Takes the flags that are meant for iree-compile out of the words.
std::vector<std::string> take_iree_flags(std::vector<std::string>& words);

// Takes Levanter's `--trainer.x V` and `--model.y=V` out of the words, which the parser would
// refuse.
std::vector<std::string> take_dotted_options(std::vector<std::string>& words);

}  // namespace hbmfit::app
