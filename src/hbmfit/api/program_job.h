#pragma once

#include "hbmfit/api/estimate.h"
#include "hbmfit/api/inputs.h"

// `estimate` and `plan` for a program that is yet to be compiled. These throw Error.
namespace hbmfit {

// `input` is what the report calls the program's file.
Report estimate_program(Program lowered, const std::string& input, const JobOptions& options = {});
Report plan_program(Program lowered, const std::string& input, const JobOptions& options = {});

// As it is, for `explain`. Without a back end, the target is taken to be a GPU.
Module predicted_module(Program lowered, const std::string& input, Target target,
                        Coverage coverage);

}  // namespace hbmfit
