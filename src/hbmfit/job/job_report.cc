#include "hbmfit/job/job_report.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "hbmfit/base/argument.h"
#include "hbmfit/base/text.h"
#include "hbmfit/evidence/listing.h"
#include "hbmfit/evidence/merge.h"
#include "hbmfit/evidence/stage.h"
#include "hbmfit/frameworks/pool.h"
#include "hbmfit/hardware/vendor.h"
#include "hbmfit/job/job.h"
#include "hbmfit/job/load/module_choice.h"
#include "hbmfit/profile/log_profile.h"
#include "hbmfit/profile/snapshot_profile.h"

namespace hbmfit {
namespace {

// What the job may use of each device, if the log does not say.
std::optional<DefaultPool> default_capacity(const GivenOptions& given, const Report& report) {
  const Slice& slice = report.hardware;
  const auto& listing = report.evidence.listing;
  const auto size = given.memory                               ? given.memory
                    : slice.device != nullptr                  ? slice.device->usable
                    : listing && slice.backend == Backend::gpu ? size_of_each_gpu(*listing)
                                                               : std::nullopt;
  if (!size) return std::nullopt;
  if (given.memory || given.share || slice.backend != Backend::gpu || is_trainium(slice.device))
    return DefaultPool{scale(*size, given.share.value_or(1))};
  if (const auto share = report.evidence.pool_share) {
    return DefaultPool{
        scale(*size, *share),
        fmt::format("The capacity is {} of the GPU, as a setting in the input has it.",
                    percent(*share))};
  }
  return default_pool(*size, report.framework, report.evidence.jax_release);
}

void identify_hardware(const GivenOptions& given, Report& report) {
  const Failure& failure = report.evidence.failure;
  const bool is_devices_size = failure.kind != FailureKind::kernel_scratch &&
                               failure.kind != FailureKind::host &&
                               failure.symptom != Symptom::cache_too_small &&
                               failure.symptom != Symptom::weights_over_budget;
  std::vector<const Device*> matches;
  if (const auto figure = failure.figures.find(Quantity::capacity);
      is_devices_size && figure != failure.figures.end()) {
    matches = devices_with_capacity(report.evidence.backend,
                                    {figure->second.bytes, figure->second.slack});
  }
  // Generations of one nominal size differ in what their runtimes reserve.
  if (const auto reserve = stated(failure, Quantity::reserved); reserve && matches.size() > 1) {
    std::erase_if(matches, [&](const Device* d) {
      return ratio(d->reserved, *reserve) < 0.9 || ratio(d->reserved, *reserve) > 1.1;
    });
  }
  if (given.hardware) {
    report.hardware = *given.hardware;
    const bool other_backend = failure.backend != Backend::unknown &&
                               failure.backend != report.hardware.backend &&
                               failure.firmness == Firmness::stated;
    if (other_backend || (!matches.empty() && report.evidence.backend == Backend::tpu &&
                          std::ranges::count(matches, report.hardware.device) == 0)) {
      report.warnings.emplace_back(
          "The log seems to come from other hardware than --on names. Its own figures are used.");
    }
    return;
  }
  report.hardware.backend = report.evidence.backend;
  // Many GPUs share one size, and the catalogue does not have them all.
  if (matches.size() == 1 && report.hardware.backend == Backend::tpu) {
    report.hardware.device = matches.front();
    report.hardware_basis = Basis::derived;
  } else {
    report.candidates = matches;
  }
}

// Another failure in brief, as it would be explained if it stood alone.
std::string note_on_other(const Failure& failure, const Report& report) {
  const Evidence evidence{
      .failure = failure, .framework = report.framework, .backend = report.evidence.backend};
  const Profile profile = profile_of(evidence, std::nullopt);
  const Diagnosis diagnosis = diagnose(
      {evidence, evidence.failure, profile, stage_of(evidence), report.framework, report.hardware});
  std::string note =
      fmt::format("Also at {}:{}. {}", failure.input, failure.line, diagnosis.headline);
  if (diagnosis.findings.empty()) return note;
  const Finding& main = diagnosis.findings.front();
  note += " " + main.summary;
  if (!main.fixes.empty())
    note += fmt::format(" {}: {}", main.fixes.front().title, main.fixes.front().how);
  return note;
}

// One for each complaint, but for the main failure's own: ranks that fail alike need no second
// answer.
void explain_other_failures(Report& report) {
  constexpr std::size_t most_kinds = 4;
  const auto kind_of = [](const Failure& failure) {
    return std::pair(failure.kind, failure.symptom);
  };
  std::vector kinds = {kind_of(report.evidence.failure)};
  for (const Failure& other : report.evidence.others) {
    if (other.firmness != Firmness::stated || std::ranges::count(kinds, kind_of(other)) > 0 ||
        kinds.size() == most_kinds)
      continue;
    kinds.push_back(kind_of(other));
    report.diagnosis.notes.push_back(note_on_other(other, report));
  }
}

void warn_of_other_failures(Report& report) {
  const std::vector<Failure>& others = report.evidence.others;
  const auto is_firm = [](const Failure& failure) { return failure.firmness == Firmness::stated; };
  const auto first = std::ranges::find_if(others, is_firm);
  if (first == others.end()) return;
  report.warnings.push_back(fmt::format(
      "There {}, at {}:{} (\"{}\"). The fullest report is the one explained in full.",
      std::ranges::count_if(others, is_firm) == 1 ? "is another failure" : "are other failures, as",
      first->input, first->line, first->quote));
}

Verdict verdict_on(const Failure& failure) {
  switch (failure.kind) {
    case FailureKind::none:
    case FailureKind::device_busy:
    case FailureKind::mesh:
    case FailureKind::usage:
      return Verdict::unknown;
    default:
      return failure.firmness == Firmness::hint || failure.size_overflowed ? Verdict::unknown
                                                                           : Verdict::does_not_fit;
  }
}

// The module's own account replaces the log's, whose capacity and gap still hold.
void adopt_module(const RunningModule& running, Report& report) {
  const Module& module = *running.module;
  const Profile logged = std::exchange(report.profile, module.profile);
  Profile& profile = report.profile;

  profile.capacity = logged.capacity;
  const Bytes need = peak_of(running).bytes;
  if (profile.capacity && need > *profile.capacity) profile.gap = need - *profile.capacity;
  profile.gap_is_all = profile.gap.has_value();
  if (report.evidence.failure.kind == FailureKind::none) report.verdict = verdict_on(profile);
  report.setup = module.setup;
  report.warnings.insert(report.warnings.end(), module.warnings.begin(), module.warnings.end());
}

// Why the module cannot be the program that failed, if it cannot.
std::optional<std::string> disagreement(const Module& module, const Report& report) {
  const Failure& failure = report.evidence.failure;
  const auto& logged = report.profile.program;
  const ProgramTotals& own = *module.profile.program;
  const Bytes slack = own.total / 50 + own.slack + std::max(own.under, own.over) +
                      (logged ? logged->slack : Bytes{});
  // A recording has what was there before the request, and not the request itself.
  if (failure.kind == FailureKind::none || is_recording(module.profile)) return std::nullopt;
  if (failure.backend != Backend::unknown && module.backend != Backend::unknown &&
      failure.backend != module.backend) {
    return "it was compiled for another kind of hardware";
  }
  const bool counts_arguments = !logged || logged->arguments || !logged->temporaries;
  const Bytes counted = counts_arguments ? own.total : own.total - *own.arguments;
  const Bytes stated_need = logged ? logged->total : stated_or_zero(failure, Quantity::requested);
  if (stated_need - counted <= slack && (!logged || counted - stated_need <= slack))
    return std::nullopt;
  return fmt::format("it needs {}, where the log has {}", to_string(counted),
                     to_string(stated_need));
}

// The one that the user names, or else the log; or else the one that needs most.
const RunningModule* module_to_explain(const std::vector<RunningModule>& modules,
                                       const Failure& failure,
                                       const std::optional<std::string>& name) {
  const auto named = std::ranges::find_if(modules, [&](const RunningModule& running) {
    return is_called(running.module->summary, name.value_or(stated(failure, Detail::module)));
  });
  return named != modules.end() ? &*named : modules.empty() ? nullptr : &modules.front();
}

// A failure that is not about the device's memory is explained from the log alone.
bool concerns_program(const Failure& failure) {
  const FailureKind kind = failure.kind;
  return kind == FailureKind::none || kind == FailureKind::compile ||
         kind == FailureKind::program_load || kind == FailureKind::allocation;
}

void refuse_too_few_devices(const Module& module, const GivenOptions& given) {
  const auto devices =
      given.hardware ? devices_across(*given.hardware, given.slices) : std::nullopt;
  if (!devices || module.profile.devices.value_or(1) <= *devices) return;
  throw Error(fmt::format("{} needs {} devices, and the hardware has {}; {}", module.summary.name,
                          *module.profile.devices, *devices,
                          module.profile.is_predicted
                              ? "try hbmfit plan, or hbmfit estimate with a --mesh for those"
                              : "lower it again, and try hbmfit plan"));
}

// Only its arguments and results would be the same under another compiler.
Omission other_compiler(const Module& module, const std::optional<Bytes>& capacity) {
  const ProgramTotals& totals = *module.profile.program;
  return {Omission::Kind::unknown_size,
          fmt::format("This program was compiled for a {}, and another compiler would give it "
                      "another size. `hbmfit estimate` takes it as it was lowered.",
                      module.backend == Backend::tpu   ? "TPU"
                      : module.backend == Backend::gpu ? "GPU"
                                                       : "CPU"),
          totals.total - totals.temporaries.value_or(totals.total) <= capacity};
}

// Every module is a stage of the job, unless the user asks about one alone.
void add_modules(const std::vector<RunningModule>& modules, const RunningModule& explained,
                 const GivenOptions& given, Report& report) {
  const Bytes weighed = high_of(*explained.module->profile.program) +
                        explained.module->profile.program->constants.value_or(Bytes{});
  report.modules.push_back(explained.module->summary);
  for (const RunningModule& running : modules) {
    const Module& module = *running.module;
    if (&running != &explained) report.modules.push_back(module.summary);
    if (given.module && &running != &explained) continue;
    if (report.evidence.failure.kind == FailureKind::none) refuse_too_few_devices(module, given);
    if (StagePeak peak = peak_of(running); peak.high > weighed)
      report.peaks.push_back(std::move(peak));
    for (const Omission& omission : module.omissions) {
      if (std::ranges::count(report.omissions, omission) == 0) report.omissions.push_back(omission);
    }
  }
  if (given.hardware && explained.module->backend != given.hardware->backend)
    report.omissions.push_back(other_compiler(*explained.module, report.profile.capacity));
}

Evidence evidence_of(std::vector<Evidence> logs, const GivenOptions& given) {
  Evidence evidence = logs.empty() ? Evidence() : merged(std::move(logs));
  if (given.framework) evidence.framework = *given.framework;
  if (given.jax_release) evidence.jax_release = given.jax_release;
  return evidence;
}

// What the logs and the readers have to say about the input itself.
void add_remarks(const Inputs& inputs, const GivenOptions& given, Report& report) {
  report.warnings = report.evidence.warnings;
  report.warnings.insert(report.warnings.end(), inputs.warnings.begin(), inputs.warnings.end());
  warn_of_other_failures(report);
  if (report.evidence.went_on)
    report.warnings.emplace_back(
        "More steps are logged after the failure, so the job recovered or was started again.");
  report.omissions = report.evidence.omissions;
  report.omissions.insert(report.omissions.end(), inputs.omissions.begin(), inputs.omissions.end());
  if (!inputs.uncompiled.empty() && !given.module) report.omissions.push_back(partial_dump(inputs));
}

}  // namespace

GivenOptions read_options(const ExplainOptions& options) {
  GivenOptions given{.share = mem_fraction_of(options.job),
                     .jax_release = jax_release_of(options.job),
                     .host_memory = host_memory_of(options.job),
                     .module = options.module};
  if (options.framework) given.framework = parse_framework(*options.framework);
  if (options.hardware) given.hardware = parse_slice(*options.hardware);
  if (options.job.slices) given.slices = parse_slice_count(*options.job.slices);
  if (options.memory) given.memory = read_argument("--memory", *options.memory, parse_capacity);
  return given;
}

Report report_on_job(Inputs inputs, const GivenOptions& given) {
  Evidence evidence = evidence_of(std::move(inputs.logs), given);
  const std::vector<RunningModule> modules = running_modules(inputs.modules);
  const RunningModule* const running =
      concerns_program(evidence.failure)
          ? module_to_explain(modules, evidence.failure, given.module)
          : nullptr;
  const Module* const module = running != nullptr ? running->module : nullptr;
  if (module != nullptr && evidence.framework == Framework::unknown)
    evidence.framework = module->framework;
  // A log that only mentions a kind of hardware is weaker evidence than a compiled module.
  if (module != nullptr && module->backend != Backend::unknown &&
      evidence.failure.backend == Backend::unknown)
    evidence.backend = module->backend;
  Report report{.verdict = verdict_on(evidence.failure), .evidence = std::move(evidence)};
  report.stage = stage_of(report.evidence);
  report.framework = report.evidence.framework;
  add_remarks(inputs, given, report);
  identify_hardware(given, report);
  const std::optional<DefaultPool> pool = default_capacity(given, report);
  report.profile = profile_of(report.evidence, pool ? std::optional(pool->limit) : std::nullopt);
  const bool takes_default = pool && report.profile.capacity == pool->limit;
  if (given.memory && !takes_default && stated(report.evidence.failure, Quantity::capacity))
    report.warnings.emplace_back("The log states its own capacity, so --memory is not used.");
  if (const auto reason = module != nullptr ? disagreement(*module, report) : std::nullopt) {
    report.warnings.push_back(
        fmt::format("{} in the dump is not the program that failed: {}. Only the log is explained.",
                    module->summary.name, *reason));
  } else if (running != nullptr) {
    adopt_module(*running, report);
    add_modules(modules, *running, given, report);
    add_offload(given.host_memory, report);
  }
  if (!report.hardware.devices) report.hardware.devices = report.profile.devices;
  report.diagnosis = diagnose({report.evidence, report.evidence.failure, report.profile,
                               report.stage, report.framework, report.hardware});
  explain_other_failures(report);
  if (takes_default && !pool->note.empty() &&
      (module != nullptr || report.evidence.failure.kind != FailureKind::none))
    report.diagnosis.notes.push_back(pool->note);
  return report;
}

}  // namespace hbmfit
