#include "hbmfit/api/diff.h"

#include <algorithm>
#include <map>
#include <memory>

#include <fmt/core.h>

#include "hbmfit/base/argument.h"
#include "hbmfit/base/decimal.h"
#include "hbmfit/job/explanation.h"
#include "hbmfit/job/load/inputs.h"
#include "hbmfit/job/load/module_choice.h"
#include "hbmfit/report/redact.h"

namespace hbmfit {
namespace {

Bytes parse_budget(std::string_view text, Bytes whole) {
  text = trim(text);
  if (text.ends_with('%')) {
    const double share = parse_decimal(trim(text.substr(0, text.size() - 1))).value_or(-1);
    if (share >= 0 && share <= 1e6) return scale(whole, share / 100);
  } else if (const auto size = parse_size(text);
             size && (size->bytes == Bytes{} || is_letter(text.back()))) {
    return size->bytes;
  }
  throw Error("expected a size or a share, such as 200MiB or 5%");
}

Module module_of(Report report, const std::string& input, const std::optional<std::string>& name) {
  const Profile& profile = report.profile;
  if (!profile.program)
    throw Error(input +
                ": this report does not give a program's need, so there is none to compare");
  const std::string own = !report.modules.empty() ? report.modules.front().name
                          : report.setup          ? report.setup->model
                                                  : "the program";
  if (name && (report.modules.empty() || !is_called(report.modules.front(), *name)))
    throw Error(fmt::format("{}: this report is about {}, not --module '{}'", input, own, *name));
  Module module{{own, input, profile.program->total}, report.hardware.backend};
  Bytes unlisted;
  for (const Buffer& buffer : profile.buffers) {
    if (!buffer.listed && buffer.role != Role::fragmentation) unlisted += total_of(buffer);
  }
  if (unlisted > profile.program->total / 100) {
    module.warnings.push_back(fmt::format(
        "{} lists no buffers for {}, so that has no source lines.", input, to_string(unlisted)));
  }
  module.omissions = std::move(report.omissions);
  module.profile = std::move(report.profile);
  return module;
}

struct Side {
  Module module;                       // its warnings are those that bear on a comparison
  std::vector<ModuleSummary> modules;  // all of the job's, unless --module chose one
};

Side side_in(const std::string& path, const std::optional<std::string>& name) {
  auto content = read_inputs_or_report({path});
  if (SavedReport* const saved = std::get_if<SavedReport>(&content)) {
    std::vector<ModuleSummary> all = name ? std::vector<ModuleSummary>() : saved->report.modules;
    return {module_of(std::move(saved->report), name_of_input(path), name), std::move(all)};
  }
  const auto& inputs = std::get<Inputs>(content);
  if (inputs.modules.empty())
    throw Error(fmt::format("{}: has no compiled program; diff compares two dumps or saved reports",
                            name_of_input(path)));
  if (!inputs.uncompiled.empty() && !name)
    throw Error(fmt::format("{}: never finished compiling; choose another with --module",
                            inputs.uncompiled.front()));
  // The same one as a report explains, so that a dump compares with its own report.
  Side side{name ? choose_module(inputs.modules, name)
                 : *running_modules(inputs.modules)[0].module};
  side.module.warnings.clear();
  if (name) return side;
  std::ranges::copy(inputs.omissions, std::back_inserter(side.module.omissions));
  for (const Module& module : inputs.modules) side.modules.push_back(module.summary);
  return side;
}

// By name, and by the largest that has it; those that grew most first.
std::vector<ModuleGrowth> grown_modules(const Side& before, const Side& after, Bytes budget) {
  // Every eager operation is a module, so small ones come and go.
  constexpr Bytes noticeable = mib(1);
  constexpr std::size_t most_named = 5;
  std::map<std::string, std::pair<Bytes, Bytes>> totals;
  for (const auto& [name, input, total] : before.modules)
    totals[name].first = std::max(totals[name].first, total);
  for (const auto& [name, input, total] : after.modules)
    totals[name].second = std::max(totals[name].second, total);
  std::vector<ModuleGrowth> grown;
  for (const auto& [name, sizes] : totals) {
    if (name != after.module.summary.name &&
        sizes.second - sizes.first > std::max(budget, noticeable))
      grown.push_back({name, sizes.first, sizes.second});
  }
  std::ranges::stable_sort(grown, std::greater(),
                           [](const ModuleGrowth& one) { return one.after - one.before; });
  grown.resize(std::min(grown.size(), most_named));
  return grown;
}

// memory_analysis() leaves them out of its total, but they are on the device all the same.
Module with_constants(Module module) {
  const Bytes constants = module.profile.program->constants.value_or(Bytes{});
  module.summary.total = total_with_constants(module);
  if (constants > Bytes{}) {
    module.profile.buffers.push_back(
        {.role = Role::inputs, .bytes = constants, .source = "the program's constants"});
  }
  return module;
}

// An edit moves the lines below it. So what left one line of a file and appeared, as large, on
// another is the same thing.
void cancel_moved_lines(std::vector<Difference>& rows) {
  const auto file_of = [](const Difference& row) {
    return row.source.substr(0, row.source.rfind(':'));
  };
  std::multimap<std::tuple<Role, std::string, Bytes>, Difference*> by_earlier_size;
  for (Difference& row : rows) {
    if (row.before > Bytes{} && row.before != row.after)
      by_earlier_size.emplace(std::tuple(row.role, file_of(row), row.before), &row);
  }
  for (Difference& row : rows) {
    const auto earlier = by_earlier_size.find({row.role, file_of(row), row.after});
    if (row.before == row.after || earlier == by_earlier_size.end()) continue;
    earlier->second->before = row.after = {};
    by_earlier_size.erase(earlier);
  }
}

std::vector<Difference> differences(const Profile& before, const Profile& after, bool by_source) {
  std::map<std::pair<Role, std::string>, Difference> all;
  for (const Profile* profile : {&before, &after}) {
    for (const Buffer& buffer : profile->buffers) {
      const std::string source = by_source ? buffer.source : "";
      Difference& row =
          all.try_emplace({buffer.role, source}, Difference{buffer.role, source}).first->second;
      (profile == &before ? row.before : row.after) += total_of(buffer);
    }
  }
  std::vector<Difference> rows;
  rows.reserve(all.size());
  for (const auto& [key, row] : all) rows.push_back(row);
  if (by_source) cancel_moved_lines(rows);
  std::erase_if(rows, [](const Difference& row) { return row.before == row.after; });
  std::ranges::stable_sort(rows, std::greater(), [](const Difference& row) {
    return std::max(row.after - row.before, row.before - row.after);
  });
  return rows;
}

}  // namespace

DiffReport diff(const std::string& before, const std::string& after, const DiffOptions& options) {
  const Side earlier = side_in(before, options.module);
  const Side later = side_in(after, options.module);
  const Module old = with_constants(earlier.module);
  const Module now = with_constants(later.module);
  DiffReport report{old.summary, now.summary, differences(old.profile, now.profile, false),
                    differences(old.profile, now.profile, true)};
  if (options.budget) {
    report.budget = read_argument("--budget", *options.budget, [&](std::string_view text) {
      return parse_budget(text, old.summary.total);
    });
  }
  report.others = grown_modules(earlier, later, report.budget.value_or(Bytes{}));
  if (old.summary.name != now.summary.name) {
    report.warnings.push_back(
        fmt::format("These are different functions, {} and {}. In a folder, --module chooses one.",
                    old.summary.name, now.summary.name));
  }
  for (const Module* module : {&old, &now}) {
    report.warnings.insert(report.warnings.end(), module->warnings.begin(), module->warnings.end());
    for (const Omission& omission : module->omissions) report.warnings.push_back(omission.what);
    report.is_complete = report.is_complete && module->omissions.empty();
  }
  if (old.backend != now.backend)
    report.warnings.emplace_back("They were compiled for different kinds of hardware.");
  if (const Bytes slack = old.profile.program->slack + now.profile.program->slack; slack > mib(1)) {
    report.warnings.push_back(fmt::format(
        "Without the compiler's assignments, the change may be off by {}. Pass the dump folders.",
        to_string(slack)));
  }
  return without_secrets(std::move(report));
}

}  // namespace hbmfit
