#include "hbmfit/report/redact.h"

#include <algorithm>
#include <unordered_map>

#include "hbmfit/base/secrets.h"

namespace hbmfit {
namespace {

// Every text of a report that may hold words from its input.
struct Texts {
  std::vector<std::string*> all;

  template <typename... Parts>
  void add_each(Parts&... parts) {
    (add(parts), ...);
  }
  template <typename Part>
  void add(std::vector<Part>& parts) {
    for (Part& part : parts) add(part);
  }
  template <typename Part>
  void add(std::optional<Part>& part) {
    if (part) add(*part);
  }

  void add(std::string& text) {
    if (!text.empty()) all.push_back(&text);
  }
  void add(Frame& frame) { add_each(frame.file, frame.function, frame.code); }
  void add(ListedBuffer& buffer) { add_each(buffer.name, buffer.op_name, buffer.source_file); }
  void add(Failure& failure) {
    add_each(failure.input, failure.quote, failure.buffers, failure.boundary);
    for (auto& [detail, text] : failure.details) add(text);
  }
  void add(Evidence& evidence) {
    add_each(evidence.failure, evidence.others, evidence.frames, evidence.warnings);
  }
  void add(Buffer& buffer) {
    add_each(buffer.meaning, buffer.name, buffer.source, buffer.operation);
  }
  void add(Stay& stay) { add(stay.buffer); }
  void add(Profile& profile) {
    add_each(profile.name, profile.buffers, profile.uncounted, profile.other_peaks, profile.stays,
             profile.timeline.peak_name, profile.step_names);
  }
  void add(Cohort& cohort) { add(cohort.buffer); }
  void add(Instant& moment) { add(moment.name); }
  void add(History& history) { add_each(history.cohorts, history.moments); }
  void add(Fix& fix) { add_each(fix.title, fix.how, fix.price); }
  void add(Remedy& remedy) { add(remedy.fixes); }
  void add(Finding& finding) { add_each(finding.summary, finding.evidence, finding.fixes); }
  void add(Missing& missing) { add_each(missing.what, missing.how); }
  void add(Diagnosis& diagnosis) {
    add_each(diagnosis.headline, diagnosis.findings, diagnosis.remedy, diagnosis.surer_remedy,
             diagnosis.notes, diagnosis.missing);
  }
  void add(ModuleSummary& module) { add_each(module.name, module.input); }
  void add(ArgumentSetup& argument) { add(argument.path); }
  void add(ConstraintSetup& constraint) { add_each(constraint.name, constraint.source); }
  void add(Setup& setup) {
    add_each(setup.settings, setup.model, setup.batch_axis, setup.arguments, setup.constraints);
  }
  void add(Plan& plan) { add_each(plan.summary, plan.setup, plan.profile, plan.how); }
  void add(Search& search) { add_each(search.plans, search.obstacle); }
  void add(EditSummary& edit) { add_each(edit.summary, edit.source, edit.by_hand); }
  void add(Rewriting& rewriting) { add(rewriting.edits); }
  void add(IreeAllocation& allocation) { add(allocation.name); }
  void add(IreeDispatch& dispatch) { add(dispatch.name); }
  void add(IreeStretch& stretch) {
    add_each(stretch.function, stretch.buffers, stretch.allocations, stretch.dispatches);
  }
  void add(IreeNeed& need) { add_each(need.load, need.calls); }
  void add(Difference& difference) { add(difference.source); }
  void add(StagePeak& peak) { add_each(peak.stage, peak.when, peak.advice); }
  void add(Omission& omission) { add(omission.what); }
  void add(Report& report) {
    add_each(report.evidence, report.modules, report.profile, report.diagnosis, report.warnings,
             report.setup, report.search, report.rewriting, report.iree, report.peaks,
             report.omissions, report.saved_history);
  }
  void add(DiffReport& report) {
    add_each(report.before, report.after, report.sources, report.warnings);
  }
};

// A name that one text gives away is taken out of all the others too.
template <typename Whole>
void redact(Identity& identity, Whole& report) {
  Texts texts;
  texts.add(report);
  std::unordered_map<std::string, std::string> results;
  for (const std::string* text : texts.all) {
    if (results.try_emplace(*text).second) learn_names(*text, identity);
  }
  for (auto& [text, result] : results) result = redacted(text, identity);
  for (std::string* text : texts.all) *text = results.at(*text);
}

template <typename Whole>
void mask_secrets(Whole& report) {
  Texts texts;
  texts.add(report);
  for (std::string* text : texts.all) *text = masked(*text);
}

}  // namespace

Report without_secrets(Report report) {
  const auto mask_words = [](Setup& setup) { setup.settings = masked_words(setup.settings); };
  if (report.setup) mask_words(*report.setup);
  if (report.search) std::ranges::for_each(report.search->plans, mask_words, &Plan::setup);
  mask_secrets(report);
  return report;
}

DiffReport without_secrets(DiffReport report) {
  mask_secrets(report);
  return report;
}

Report redacted(Report report, Identity known) {
  redact(known, report);
  return report;
}

DiffReport redacted(DiffReport report, Identity known) {
  redact(known, report);
  return report;
}

}  // namespace hbmfit
