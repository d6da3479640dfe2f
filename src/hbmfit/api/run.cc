#include "hbmfit/api/run.h"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <future>
#include <system_error>

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/secrets.h"
#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/watched.h"
#include "hbmfit/host/agent.h"
#include "hbmfit/host/job.h"
#include "hbmfit/host/platform.h"
#include "hbmfit/host/sampler.h"
#include "hbmfit/job/explanation.h"
#include "hbmfit/job/load/inputs.h"
#include "hbmfit/job/script_advice.h"
#include "hbmfit/read/log/log.h"
#include "hbmfit/report/redact.h"
#include "hbmfit/report/verdict.h"

namespace hbmfit {
namespace {

namespace fs = std::filesystem;

constexpr auto output_name = "output";

struct Dump {
  std::string folder;
  std::vector<std::string> variables{};  // none if the user's own flags ask for it
};

// XLA takes the last of a flag's values, which may be in quotation marks.
std::optional<std::string> dump_folder_in(std::string_view flags) {
  constexpr std::string_view flag = "--xla_dump_to=";
  const std::size_t at = flags.rfind(flag);
  if (at == std::string_view::npos) return std::nullopt;
  flags.remove_prefix(at + flag.size());
  if (flags.starts_with('"') || flags.starts_with('\''))
    return std::string(flags.substr(1, flags.find(flags.front(), 1) - 1));
  return std::string(flags.substr(0, flags.find_first_of(" \t\n")));
}

Dump ask_for_dump() {
  const char* const variable = std::getenv("XLA_FLAGS");
  std::string flags(trim(variable == nullptr ? "" : variable));
  // XLA takes anything else for the name of a file of flags.
  if (!flags.empty() && !flags.starts_with("--")) {
    try {
      flags = trim(read_all(*open_file(flags), mib(1).count));
    } catch (const Error& error) {
      throw Error(fmt::format("XLA_FLAGS names a file, {}, that {}", flags, error.what()));
    }
  }
  if (const auto own = dump_folder_in(flags); own && !own->empty()) return {*own};
  std::error_code problem;
  std::string folder = fs::absolute(fs::temp_directory_path(problem) / "hbmfit-dump-XXXXXX");
  if (problem || mkdtemp(folder.data()) == nullptr) {
    throw Error(fmt::format("--dump: cannot make a temporary folder: {}; set TMPDIR",
                            problem ? problem.message() : std::generic_category().message(errno)));
  }
  const std::string value = contains(folder, " ") ? "'" + folder + "'" : folder;
  return {folder,
          {fmt::format("XLA_FLAGS={}{}--xla_dump_to={}", flags, flags.empty() ? "" : " ", value)}};
}

// A dump that cannot be read leaves the log to be explained.
Inputs inputs_with(const std::optional<std::string>& dump, const ExplainOptions& options) {
  std::error_code ignored;
  if (!dump) return {};
  if (!fs::exists(*dump, ignored) || fs::is_empty(*dump, ignored)) {
    return {.warnings = {"XLA wrote no dump: the job compiled nothing, took its programs from a "
                         "cache, or sets XLA_FLAGS itself."}};
  }
  try {
    return read_inputs({*dump}, Backend::unknown,
                       options.whole_run ? Coverage::whole_run : Coverage::peak);
  } catch (const Error& error) {
    return {.warnings = {fmt::format("The dump is not used. {}.", error.what())}};
  }
}

// As python/hbmfit/_agent/__init__.py takes it.
std::string request_to_fit(const RunOptions& options) {
  const ExplainOptions& given = options.explain;
  std::vector<std::string> words;
  if (given.hardware) words.insert(words.end(), {"--on", *given.hardware});
  if (given.memory) words.insert(words.end(), {"--memory", *given.memory});
  if (given.job.mem_fraction)
    words.insert(words.end(), {"--mem-fraction", *given.job.mem_fraction});
  return nlohmann::json{{"task", "fit"}, {"hbmfit", *options.fit_with}, {"options", words}}.dump();
}

std::string ending_text(const probe::Ending& ending, const Watch& watch) {
  return fmt::format("The job {} after {}.",
                     ending.signal ? fmt::format("was ended by signal {} ({})", *ending.signal,
                                                 strsignal(*ending.signal))
                                   : fmt::format("exited with status {}", ending.status),
                     duration_text(watch.seconds));
}

std::string losses_in(probe::Relay& relay) {
  std::vector<std::string> sentences;
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (const int problem = relay.write_error(stream); problem != 0) {
      sentences.push_back(fmt::format("Some or all of the job's standard {} was lost: {}.",
                                      stream == STDOUT_FILENO ? "output" : "error",
                                      std::generic_category().message(problem)));
    }
  }
  return join(sentences, " ");
}

Report report_on(Evidence evidence, const probe::Ending& ending, probe::Observation seen,
                 const std::optional<std::string>& dump, ExplainOptions options) {
  // What a job prints and survives is not its failure.
  if (ending.status == 0) {
    evidence.failure = {};
    evidence.others.clear();
    evidence.omissions.clear();
  }
  add_kill(evidence, seen.watch, output_name);
  evidence.watch = std::make_shared<const Watch>(std::move(seen.watch));
  if (seen.listing) evidence.listing = std::make_shared<const Listing>(std::move(*seen.listing));
  if (seen.is_stalled)
    evidence.warnings.emplace_back("A device's driver did not answer in time, and may be hung.");
  Inputs inputs = inputs_with(dump, options);
  inputs.logs.push_back(std::move(evidence));
  if (options.module && std::ranges::none_of(inputs.modules, [&](const Module& module) {
        return is_called(module.summary, *options.module);
      })) {
    inputs.warnings.push_back(fmt::format("The dump has no module '{}'.", *options.module));
    options.module.reset();
  }
  return explain_inputs(std::move(inputs), options);
}

}  // namespace

RunResult run(const std::vector<std::string>& command, const RunOptions& options) {
  probe::require_linux("run", "pipe the job's output instead: python train.py 2>&1 | hbmfit -");
  if (command.empty()) throw Error("no command was given");
  // A slip in an option must not wait for the job.
  ExplainOptions checked = options.explain;
  if (std::exchange(checked.module, {}) && !options.dump) throw Error("--module needs --dump");
  explain_inputs({}, checked);
  const Dump dump = options.dump ? ask_for_dump() : Dump();
  std::vector<std::string> variables = dump.variables;
  std::optional<probe::Agent> agent;
  if (options.fit_with) {
    std::ranges::move(agent.emplace().variables(request_to_fit(options)),
                      std::back_inserter(variables));
  }

  // The future is declared first so that it is destroyed last: it waits for the relay to finish.
  std::future<Evidence> log;
  probe::Relay relay;
  probe::Job job(command, variables, relay);
  log = std::async([copy = relay.take_copy()]() mutable {
    return read_endless_log(*std::exchange(copy, {}), output_name);
  });
  probe::Sampler sampler(options.root, job.pid());
  const probe::Ending ending = job.wait();
  relay.finish();

  RunResult result{ending.status, ending.signal};
  try {
    probe::Observation seen = sampler.finish(ending.status != 0 && !ending.signal);
    seen.watch.was_killed = ending.signal == SIGKILL;
    seen.watch.reports_a_kill = !ending.signal && ending.status == 128 + SIGKILL;
    Evidence evidence = log.get();
    std::error_code ignored;
    if (!dump.variables.empty()) fs::remove(dump.folder, ignored);  // if it is empty
    if (options.dump && fs::exists(dump.folder, ignored)) result.dump = dump.folder;
    if (ending.start_error != 0) {
      result.summary = fmt::format("{}: cannot be run: {}", masked(command.front()),
                                   std::generic_category().message(ending.start_error));
      return result;
    }
    std::vector<std::string> notes = notes_on(seen.watch);
    notes.insert(notes.begin(), ending_text(ending, seen.watch));
    result.summary = join(notes, " ");
    Report report =
        report_on(std::move(evidence), ending, std::move(seen),
                  options.dump ? std::optional(dump.folder) : std::nullopt, options.explain);
    std::vector<std::string>& told = report.diagnosis.notes;
    if (const auto hint = hint_of_fitting(report, Watcher::run); hint && !options.fit_with)
      told.insert(told.begin(), *hint);
    told.push_back(result.summary);
    if (result.dump) told.push_back(fmt::format("The dump is in `{}`.", dump.folder));
    result.is_explained = report.evidence.failure.kind != FailureKind::none ||
                          has_unknown_failure(report) || report.profile.is_whole;
    result.report = without_secrets(std::move(report));
  } catch (const std::exception& problem) {
    result.summary =
        fmt::format("The job has ended, but cannot be explained: {}", masked(problem.what()));
  }
  if (log.valid()) log.wait();
  result.lost_output = losses_in(relay);
  return result;
}

}  // namespace hbmfit
