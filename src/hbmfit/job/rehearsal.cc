#include "hbmfit/job/rehearsal.h"

#include <algorithm>
#include <span>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/naming.h"
#include "hbmfit/base/text.h"
#include "hbmfit/job/job.h"
#include "hbmfit/job/program_job.h"
#include "hbmfit/job/program_run.h"
#include "hbmfit/job/verify.h"
#include "hbmfit/read/lowered.h"
#include "hbmfit/report/verdict.h"

namespace hbmfit {
namespace {

Bytes sum_of(std::span<const HeldArrays> held) {
  Bytes sum;
  for (const HeldArrays& own : held) sum += own.bytes;
  return sum;
}

// "2.00 GiB from train.py:12 and 1.00 GiB from other lines"
std::string lines_of(std::span<const HeldArrays> held) {
  const std::size_t named = std::min<std::size_t>(held.size(), 3);
  std::vector<std::string> parts;
  for (const HeldArrays& own : held.first(named))
    parts.push_back(fmt::format("{} from {}", to_string(own.bytes), own.line));
  if (named < held.size())
    parts.push_back(to_string(sum_of(held.subspan(named))) + " from other lines");
  return join_words(parts, "and");
}

Program read_program(const RehearsedProgram& program) {
  return naming(program.name, [&] {
    Input input = identify(open_memory(program.stablehlo));
    return std::move(read_lowered(input).back());
  });
}

struct Sized {
  const RehearsedProgram* program;
  Bytes own;
  StagePeak peak;  // with what is beside it
};

// Largest first.
std::vector<Sized> sizes_of(const Rehearsal& rehearsal, const Target& target,
                            std::vector<Omission>& omissions) {
  std::vector<Sized> sizes;
  for (const RehearsedProgram& program : rehearsal.programs) {
    try {
      const Module module =
          predicted_module(read_program(program), program.file, target, Coverage::peak);
      const ProgramTotals& totals = *module.profile.program;
      const Bytes more = sum_of(program.beside) + totals.constants.value_or(Bytes{});
      sizes.push_back({&program,
                       totals.total,
                       {program.name, fmt::format("to run {} at {}", program.name, program.line),
                        totals.total + more, low_of(totals) + more, high_of(totals) + more}});
      if (program.is_large) std::ranges::copy(module.omissions, std::back_inserter(omissions));
    } catch (const Error& error) {
      if (!program.is_large) continue;
      omissions.push_back(
          {Omission::Kind::unread_input, fmt::format("{}, run at {}, could not be estimated: {}.",
                                                     program.name, program.line, error.what())});
    }
  }
  std::ranges::stable_sort(sizes, std::greater(), [](const Sized& own) { return own.peak.bytes; });
  return sizes;
}

// An eager operation that needs most is the subject only if it is what may not fit.
const Sized& subject_of(const std::vector<Sized>& sizes, const JobOptions& options,
                        Bytes capacity) {
  const auto found = std::ranges::find_if(sizes, [&](const Sized& own) {
    return options.module ? own.program->name == *options.module
                          : !own.program->is_eager || own.peak.high > capacity;
  });
  if (found != sizes.end()) return *found;
  if (options.module)
    throw Error(fmt::format("--module '{}': the script ran no such program; its largest is {}",
                            printable(*options.module), sizes.front().program->name));
  return sizes.front();
}

// The advice is for the room that the other arrays leave. Then they join the table and the total.
void add_residents(ProgramJob& job, const Target& target, const ProgramChanges& changes,
                   const RehearsedProgram& program, Report& report) {
  const Bytes beside = sum_of(program.beside);
  std::optional<Diagnosis> advised;
  if (Target left = target; beside + mib(1) <= *target.capacity) {
    *left.capacity -= beside;
    job.options.memory = fmt::format("{}MiB", left.capacity->count / mib(1).count);
    job.options.mem_fraction.reset();
    report.profile.capacity = left.capacity;
    judge(report);
    add_advice(job, left, changes, report);
    advised = report.diagnosis;
  }
  Profile& profile = report.profile;
  for (const HeldArrays& held : program.beside) {
    profile.buffers.push_back(
        {.origin = Origin::resident,
         .bytes = held.bytes,
         .meaning = fmt::format("{} that the script holds", count_of(held.count, "array")),
         .listed = true,
         .name = "resident",
         .source = held.line});
  }
  profile.program->total += beside;
  for (Bytes& bytes : profile.timeline.bytes) bytes += beside;
  profile.capacity = target.capacity;
  judge(report);
  if (!target.capacity_note.empty()) report.diagnosis.notes.push_back(target.capacity_note);
  if (profile.gap && beside >= *profile.gap) {
    report.warnings.insert(
        report.warnings.begin(),
        fmt::format("{} would fit alone. Free what the script holds beside it: {}.", program.name,
                    lines_of(program.beside)));
  }
  if (!advised) return;
  report.diagnosis.findings = std::move(advised->findings);
  report.diagnosis.remedy = std::move(advised->remedy);
  report.diagnosis.surer_remedy = std::move(advised->surer_remedy);
  for (auto* const remedy : {&report.diagnosis.remedy, &report.diagnosis.surer_remedy}) {
    if (!*remedy) continue;
    if ((*remedy)->total) *(*remedy)->total += beside;
    for (Fix& fix : (*remedy)->fixes) {
      if (fix.change.action == Action::rewrite_program)
        fix.how = "Start the script with `hbmfit run --fit --`.";
      if (contains(fix.how, "`hbmfit plan`"))
        fix.how += " Give it the file that `--save-programs` keeps.";
    }
  }
}

Report report_on_program(const RehearsedProgram& program, JobOptions options,
                         const Target& target) {
  options.module.reset();
  ProgramJob job = job_of(read_program(program), program.file, options);
  job.stablehlo = program.stablehlo;
  ProgramChanges changes = given_changes(job, target);
  changes.grad_accum = 1;
  Report report = report_on(job, target, changes, Check::none);
  warn_of_idle_devices(*report.hardware.devices, target, "The script does not shard it.",
                       report.warnings);
  if (options.verify) verify(job, target, changes, report);
  report.modules = {{program.name, program.file, report.profile.program->total}};
  add_residents(job, target, changes, program, report);
  return report;
}

std::string account_of(const Sized& sized, Bytes own) {
  const RehearsedProgram& program = *sized.program;
  return fmt::format("{}, {} at {}, needs about {}{}.", program.name,
                     program.calls == 0 ? "only compiled" : count_of(program.calls, "call"),
                     program.line, to_string(own),
                     program.beside.empty() ? "" : ", beside " + lines_of(program.beside));
}

// Growth counts against the verdict if a job of a usual length would fill the device.
void add_growth(const Rehearsal& rehearsal, Bytes peak, Bytes capacity, Report& report) {
  constexpr std::int64_t long_job = 1'000'000;  // steps
  const Bytes each = sum_of(rehearsal.growth);
  if (each <= Bytes{}) return;
  const std::int64_t steps = std::max(capacity - peak, Bytes{}).count / each.count;
  const std::string what =
      fmt::format("Arrays pile up: each step adds {}.", lines_of(rehearsal.growth));
  if (rehearsal.is_finished || steps >= long_job) return report.diagnosis.notes.push_back(what);
  report.omissions.insert(report.omissions.begin(),
                          {Omission::Kind::unknown_size,
                           fmt::format("{} At that rate the device is full after another {}.", what,
                                       count_of(steps, "step"))});
}

}  // namespace

Report report_on(const Rehearsal& rehearsal, const JobOptions& options) {
  constexpr std::size_t most_told = 5;
  const Target target = target_of(options, Framework::jax);
  std::vector<Omission> omissions;
  omissions.reserve(rehearsal.omissions.size());
  for (const std::string& what : rehearsal.omissions)
    omissions.push_back({Omission::Kind::unknown_size, what});
  const std::vector<Sized> sizes = sizes_of(rehearsal, target, omissions);
  if (sizes.empty()) {
    throw Error("none of the script's programs could be estimated" +
                (omissions.empty() ? "" : ". " + omissions.back().what));
  }
  const Sized& subject = subject_of(sizes, options, *target.capacity);
  Report report = report_on_program(*subject.program, options, target);

  std::vector<std::string> notes = {account_of(subject, report.modules.front().total)};
  bool has_eager = false;
  for (const Sized& sized : sizes) {
    const RehearsedProgram& program = *sized.program;
    if (&sized == &subject) continue;
    const bool is_told = !program.is_eager || (program.is_large && !std::exchange(has_eager, true));
    if (is_told || sized.peak.high > *target.capacity) report.peaks.push_back(sized.peak);
    if (!is_told) continue;
    report.modules.push_back({program.name, program.file, sized.own});
    if (notes.size() < most_told) notes.push_back(account_of(sized, sized.own));
  }
  const Bytes held = sum_of(rehearsal.most_held);
  report.peaks.push_back({"arrays", "for its arrays alone", held, held, held,
                          fmt::format("The script holds {}.", lines_of(rehearsal.most_held))});
  notes.insert(notes.end(), rehearsal.notes.begin(), rehearsal.notes.end());
  report.diagnosis.notes.insert(report.diagnosis.notes.begin(), notes.begin(), notes.end());
  report.warnings.insert(report.warnings.end(), rehearsal.warnings.begin(),
                         rehearsal.warnings.end());
  for (Omission& omission : omissions) {
    if (std::ranges::count(report.omissions, omission) == 0)
      report.omissions.push_back(std::move(omission));
  }
  add_growth(rehearsal, sizes.front().peak.bytes, *target.capacity, report);
  report = settled(std::move(report));
  for (const std::string& limit : rehearsal.limits) {
    if (report.verdict == Verdict::fits || report.verdict == Verdict::too_close)
      report.diagnosis.headline += " " + printable(limit);
    else
      report.diagnosis.notes.push_back(printable(limit));
  }
  return report;
}

}  // namespace hbmfit
