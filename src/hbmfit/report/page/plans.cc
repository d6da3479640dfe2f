#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/report/outline.h"
#include "hbmfit/report/page/parts.h"

namespace hbmfit::page {
namespace {

std::string hardware_of(const Plan& plan) {
  const Slice& slice = plan.hardware;
  return slice.device != nullptr && slice.devices ? slice_name(*slice.device, *slice.devices) : "";
}

ProgramTotals totals_of(const Plan& plan) {
  return plan.profile.program.value_or(ProgramTotals{total_of(plan.profile)});
}

Bytes most_of(const std::vector<Plan>& plans) {
  Bytes most;
  for (const Plan& plan : plans)
    most = std::max({most, high_of(totals_of(plan)), plan.profile.capacity.value_or(Bytes{})});
  return most;
}

// 1, 2 or 5 times a power of ten, which parts `span` into five at most.
double tick_step(double span) {
  const double power = std::pow(10, std::floor(std::log10(span / 5)));
  return power * (span / power <= 5 ? 1 : span / power <= 10 ? 2 : span / power <= 25 ? 5 : 10);
}

struct Axes {
  double earliest = 0;  // seconds, at the left
  double latest = 0;
  Bytes top;

  std::string left(double seconds) const {
    return extent((seconds - earliest) / (latest - earliest));
  }
  std::string up(Bytes bytes) const { return extent(ratio(bytes, top)); }
};

std::string ticks_of(const Axes& axes) {
  std::string html;
  const Bytes unit = axes.top >= gib(4) ? gib(1) : axes.top >= mib(4) ? mib(1) : kib(1);
  const double rise = tick_step(ratio(axes.top, unit));
  for (int i = 0; scale(unit, i * rise) <= axes.top; ++i) {
    html += fmt::format(R"(<span class="level" style="bottom:{}"><span>{:g} {}</span></span>)",
                        axes.up(scale(unit, i * rise)), i * rise,
                        unit == gib(1)   ? "GiB"
                        : unit == mib(1) ? "MiB"
                                         : "KiB");
  }
  const double step = tick_step(axes.latest - axes.earliest);
  for (auto i = std::llround(std::ceil(axes.earliest / step));
       static_cast<double>(i) * step < axes.latest; ++i) {
    const double seconds = static_cast<double>(i) * step;
    html += fmt::format(R"(<span class="tick" style="left:{}">{}</span>)", axes.left(seconds),
                        duration(seconds));
  }
  return html;
}

// Numbers that would hide one another stand side by side.
std::string points_of(const std::vector<Plan>& plans, const Axes& axes) {
  std::string html;
  for (std::size_t i = plans.size(); i-- > 0;) {
    if (!plans[i].setup.step_seconds) continue;
    const double seconds = *plans[i].setup.step_seconds;
    const ProgramTotals totals = totals_of(plans[i]);
    const auto hidden = std::count_if(
        plans.begin(), plans.begin() + static_cast<std::ptrdiff_t>(i), [&](const Plan& other) {
          return std::abs(other.setup.step_seconds.value_or(-1) - seconds) <
                     (axes.latest - axes.earliest) / 50 &&
                 std::abs(ratio(totals_of(other).total - totals.total, axes.top)) < 0.07;
        });
    html += fmt::format(
        R"(<i class="whisker" style="left:{0};bottom:{1};height:{2}"></i>)"
        R"(<i class="dot {3}" style="left:{0};bottom:{5}"></i>)"
        R"(<a class="point" href="#plan-{4}" style="left:{0};bottom:{5};--aside:{6}" title="{7}: {8}, {9}">{4}</a>)",
        axes.left(seconds), axes.up(low_of(totals)), axes.up(high_of(totals) - low_of(totals)),
        to_string(plans[i].verdict), i + 1, axes.up(totals.total), hidden,
        escaped(plans[i].summary), to_string(totals.total), duration(seconds));
  }
  return html;
}

std::string scatter(const std::vector<Plan>& plans) {
  std::set<double> times;
  std::map<Bytes, std::vector<std::string>> capacities;
  for (std::size_t i = 0; i < plans.size(); ++i) {
    if (plans[i].setup.step_seconds > 0.0) times.insert(*plans[i].setup.step_seconds);
    if (plans[i].profile.capacity)
      capacities[*plans[i].profile.capacity].push_back(std::to_string(i + 1));
  }
  if (times.empty() || most_of(plans) == Bytes{}) return {};
  const double margin = std::max(*times.rbegin() - *times.begin(), *times.begin() / 4) / 6;
  const Axes axes{std::max(*times.begin() - margin, 0.0), *times.rbegin() + margin,
                  scale(most_of(plans), 1.12)};
  std::string lines;
  for (const auto& [capacity, numbers] : capacities) {
    lines +=
        fmt::format(R"(<span class="limit" style="bottom:{}"><span>capacity {}{}</span></span>)",
                    axes.up(capacity), size(capacity),
                    capacities.size() > 1 ? " for " + join_words(numbers, "and") : "");
  }
  return fmt::format(
      R"(<figure><div id="scatter">{}{}{}</div><figcaption>Memory on each device, with its range, )"
      R"(against the time of a step, which is an estimated best case. A hollow point is not sure to fit.</figcaption></figure>)",
      ticks_of(axes), lines, points_of(plans, axes));
}

std::string plan_html(const Plan& plan, std::size_t number, Bytes full) {
  const ProgramTotals totals = totals_of(plan);
  std::vector<std::string> facts = {fmt::format("{} ({} to {})", size(totals.total),
                                                size(low_of(totals)), size(high_of(totals)))};
  if (plan.setup.step_seconds) facts.push_back(duration(*plan.setup.step_seconds) + " a step");
  if (!hardware_of(plan).empty()) facts.push_back(escaped(hardware_of(plan)));
  if (plan.changes_numerics) facts.emplace_back("changes the numerics");
  const std::string limit = plan.profile.capacity
                                ? fmt::format(R"(<i class="beyond" style="left:{}"></i>)",
                                              extent(ratio(*plan.profile.capacity, full)))
                                : "";
  return fmt::format(
      R"(<li id="plan-{}"><p><strong>{}</strong> {}</p><p class="faint">{}</p><div class="track">{}{}</div>)"
      "<details{}><summary>Settings</summary>{}</details></li>\n",
      number, prose(plan.summary), verdict_badge(plan.verdict), join(facts, " &middot; "),
      role_strip(plan.profile, full), limit, number == 1 ? " open" : "",
      snippet(plan.how.empty() ? join(plan.setup.settings, " ") : join(plan.how, "\n")));
}

}  // namespace

Part plans(const Search& search) {
  std::string items;
  for (std::size_t i = 0; i < search.plans.size(); ++i)
    items += plan_html(search.plans[i], i + 1, most_of(search.plans));
  if (items.empty()) return {};
  return part("plans", "Plans", "Plans, best first",
              fmt::format(R"({}<ol class="items">{}</ol>)", scatter(search.plans), items));
}

}  // namespace hbmfit::page
