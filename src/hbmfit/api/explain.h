#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hbmfit/api/estimate.h"
#include "hbmfit/report/report.h"

namespace hbmfit {

// Each member is text as `hbmfit explain` takes it. What is not given is inferred from the input.
struct ExplainOptions {
  std::optional<std::string> framework{};
  std::optional<std::string> hardware{};
  std::optional<std::string> memory{};  // the capacity, where the log states none
  std::optional<std::string> module{};  // of a dump; by default the one that failed, or the largest
  bool whole_run = false;  // also keep what report_html draws: memory over time, and the heap
  // The job's model with its overrides, unless an input is its configuration, and its settings.
  std::vector<std::string> model{};
  JobOptions job{};
  // Of an IREE module, as iree-run-module takes them.
  std::optional<std::string> function{};
  std::vector<std::string> inputs{};
};

// One report on the logs and dumps of one job: files, folders of them, or "-" for standard input.
// Throws Error, naming the input and the cause.
Report explain(const std::vector<std::string>& paths, const ExplainOptions& options = {});

// The same for a log that is already in memory.
Report explain_text(std::string log, const ExplainOptions& options = {});

// The same for what has been read already.
struct Inputs;
Report explain_inputs(Inputs inputs, const ExplainOptions& options = {});

}  // namespace hbmfit
