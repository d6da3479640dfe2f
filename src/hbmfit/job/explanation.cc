#include "hbmfit/job/explanation.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "hbmfit/base/input.h"
#include "hbmfit/base/naming.h"
#include "hbmfit/base/text.h"
#include "hbmfit/host/model_files.h"
#include "hbmfit/job/iree_job.h"
#include "hbmfit/job/job.h"
#include "hbmfit/job/job_options.h"
#include "hbmfit/job/job_report.h"
#include "hbmfit/job/lazy_graph.h"
#include "hbmfit/job/load/inputs.h"
#include "hbmfit/job/logged_model.h"
#include "hbmfit/job/model.h"
#include "hbmfit/read/log/log.h"
#include "hbmfit/report/verdict.h"

namespace hbmfit {
namespace {

// A saved report has the answer, but not the input from which another could be worked out.
void refuse_new_questions(const std::string& path, const ExplainOptions& options, bool has_model) {
  const char* const flag = has_model                  ? "a model"
                           : options.framework        ? "--framework"
                           : options.job.mem_fraction ? "--mem-fraction"
                           : options.job.jax_version  ? "--jax-version"
                           : options.hardware         ? "--on"
                           : options.memory           ? "--memory"
                           : options.module           ? "--module"
                           : options.function         ? "--function"
                           : !options.inputs.empty()  ? "--input"
                                                      : nullptr;
  if (flag == nullptr) return;
  throw Error(
      fmt::format("{}: is a saved report, which {} cannot change; pass what it was made from",
                  name_of_input(path), flag));
}

// As `estimate` takes them.
JobOptions job_options_in(const ExplainOptions& options) {
  JobOptions job = options.job;
  job.framework = options.framework;
  job.hardware = options.hardware;
  job.memory = options.memory;
  job.module.reset();
  job.whole_run = options.whole_run;
  return job;
}

// The model that --model or a file names, without the overrides that follow it; or nothing.
std::vector<std::string> named_model(std::vector<std::string> files,
                                     std::vector<std::string>& overrides) {
  if (overrides.empty() || overrides.front().starts_with("--")) return files;
  if (!files.empty())
    throw Error(
        fmt::format("{} is a model, and so is --model; give one", printable(files.front())));
  files.push_back(overrides.front());
  overrides.erase(overrides.begin());
  return files;
}

// The options, with what the logs show of the job's pool where they are silent.
JobOptions with_logged_pool(JobOptions options, const Report& report) {
  const Evidence& evidence = report.evidence;
  if (report.hardware.backend != Backend::gpu || options.memory) return options;
  if (evidence.pool_share && !options.mem_fraction)
    options.mem_fraction = fmt::format("{}", *evidence.pool_share);
  if (const auto& release = evidence.jax_release; release && !options.jax_version)
    options.jax_version = fmt::format("{}.{}.{}", (*release)[0], (*release)[1], (*release)[2]);
  return options;
}

// A program is better evidence than a model's estimate, if it can be that model's.
void check_program_is_models(const Report& estimate, Report& report) {
  constexpr double least_bytes_per_weight = 0.4;
  const Profile& profile = report.profile;
  const Bytes held = profile.program->total * profile.devices.value_or(1);
  if (!estimate.setup) return;
  for (const auto& [key, count] : estimate.setup->figures) {
    if (key != "parameters" || held >= scale(Bytes{count}, least_bytes_per_weight)) continue;
    report.omissions.push_back(
        {Omission::Kind::unread_input,
         fmt::format("The program is too small to be {}'s, so that model's need is not counted. "
                     "`hbmfit estimate` gives it.",
                     estimate.setup->model)});
  }
}

// With no failure and no program to explain, the question is whether the model fits.
Report with_model(Report report, const std::vector<std::string>& job, const JobOptions& given) {
  const JobOptions options = with_logged_pool(given, report);
  const bool has_failed = report.evidence.failure.kind != FailureKind::none;
  if (has_failed || !report.modules.empty()) {
    if (!has_failed && report.profile.program && report.verdict != Verdict::does_not_fit)
      check_program_is_models(estimate_model(job, options), report);
    join_model(report, job, options);
    return report;
  }
  Report estimate = estimate_model(job, options);
  std::ranges::move(report.omissions, std::back_inserter(estimate.omissions));
  std::ranges::move(report.warnings, std::back_inserter(estimate.warnings));
  return estimate;
}

// Nobody asked for this model, so if it cannot be used, the rest of the folder is still explained.
Report with_found_model(Report report, const std::vector<std::string>& job,
                        const JobOptions& options, bool is_all) {
  try {
    return with_model(report, job, options);
  } catch (const Error& error) {
    if (is_all) throw;
    report.omissions.push_back(
        {Omission::Kind::unread_input, fmt::format("The model is not used. {}.", error.what())});
    return report;
  }
}

// A what-if needs a model here. Without one, the report would answer another question.
void note_idle_options(const JobOptions& given, Report& report) {
  for (const JobOption& option : job_options()) {
    if (option.of == JobOption::Of::hardware || option.name == "--framework" ||
        option.name == "--module" || !is_given(given, option))
      continue;
    report.omissions.push_back(
        {Omission::Kind::unknown_key,
         fmt::format("{} is not used: it needs --model, or `hbmfit estimate`.", option.name)});
  }
}

// Where a program that is yet to be compiled will run. Its default capacity depends on its
// framework, which only the program shows.
Target target_for_programs(const GivenOptions& given, const JobOptions& options) {
  if (given.memory || given.share || given.jax_release) return target_of(options, Framework::jax);
  return {given.hardware.value_or(Slice{}), given.slices};
}

}  // namespace

Explanation explanation_of(const std::vector<std::string>& paths, const ExplainOptions& options) {
  GivenOptions given = read_options(options);
  const JobOptions settings = job_options_in(options);
  // Beside IREE's module, safetensors are its parameters.
  const bool has_iree = std::ranges::any_of(paths, is_iree_module);
  std::vector<std::string> model_paths;
  std::vector<std::string> others;
  for (const std::string& path : paths) {
    const bool is_model = !has_iree && model_files::is_file(path) && is_model_file(path);
    (is_model ? model_paths : others).push_back(path);
  }
  std::vector<std::string> overrides = options.model;
  std::vector<std::string> job = named_model(std::move(model_paths), overrides);
  const bool is_named = !job.empty();
  job.insert(job.end(), overrides.begin(), overrides.end());
  if (is_named && others.empty()) return {settled(estimate_model(job, settings))};

  auto content = read_inputs_or_report(others, target_for_programs(given, settings),
                                       options.whole_run ? Coverage::whole_run : Coverage::peak,
                                       given.framework.value_or(Framework::unknown));
  if (SavedReport* const saved = std::get_if<SavedReport>(&content)) {
    refuse_new_questions(others.front(), options, !job.empty());
    return {std::move(saved->report), std::move(saved->json)};
  }
  auto& inputs = std::get<Inputs>(content);
  for (const Module& module : inputs.modules)
    refuse_lazy_graph_as_eager(module.framework, given.framework.value_or(Framework::unknown));
  // A module that is not there is the caller's slip, not an input's.
  if (given.module) choose_module(inputs.modules, given.module);
  if (!is_named && !inputs.models.empty()) {
    job.insert(job.begin(), inputs.models.front());
    if (inputs.models.size() > 1) inputs.omissions.push_back(other_models(inputs));
  } else if (!is_named && !job.empty()) {
    throw Error("overrides need a model; add --model");
  }
  // Settings cannot change whether a log has a failure, nor what a program needs.
  if (inputs.modules.empty() && (!job.empty() || given.hardware || given.memory))
    std::ranges::move(inputs.unread_settings, std::back_inserter(inputs.omissions));
  const bool has_only_model = inputs.logs.empty() && inputs.modules.empty();
  std::vector<IreeFile> iree = std::move(inputs.iree);
  if (!iree.empty()) given.framework = Framework::iree;
  Report report = naming(name_of_input(others.front()),
                         [&] { return report_on_job(std::move(inputs), given); });
  if (!iree.empty()) add_iree_module(std::move(iree), options.function, options.inputs, report);
  if (job.empty()) {
    note_idle_options(settings, report);
    join_logged_model(report, settings);
    return {settled(std::move(report))};
  }
  return {settled(is_named ? with_model(std::move(report), job, settings)
                           : with_found_model(std::move(report), job, settings, has_only_model))};
}

Report explain_inputs(Inputs inputs, const ExplainOptions& options) {
  Report report = report_on_job(std::move(inputs), read_options(options));
  join_logged_model(report, job_options_in(options));
  return settled(std::move(report));
}

Report report_on_text(std::string log, const ExplainOptions& options) {
  const GivenOptions given = read_options(options);
  return naming("log", [&] {
    Report report =
        report_on_job({{read_log(*decode_text(open_memory(std::move(log))), "log")}}, given);
    join_logged_model(report, job_options_in(options));
    return settled(std::move(report));
  });
}

}  // namespace hbmfit
