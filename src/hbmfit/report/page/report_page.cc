#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/report/page.h"
#include "hbmfit/report/page/parts.h"

namespace hbmfit {
namespace page {
namespace {

std::string fix_html(const Fix& fix) {
  std::vector<std::string> effects;
  if (fix.saving) {
    effects.push_back(fmt::format("saves {}{}",
                                  fix.saving->sure < fix.saving->likely ? "up to " : "",
                                  size(fix.saving->likely)));
  }
  if (!fix.price.empty()) effects.push_back(prose(fix.price));
  if (fix.changes_numerics) effects.emplace_back("changes the numerics");
  return fmt::format(R"(<li><p><strong>{}{}</strong> {}</p><p class="detail">{}</p></li>)",
                     prose(fix.title), effects.empty() ? "" : ":", join(effects, "; "),
                     setting(fix.how));
}

std::string finding_html(const Finding& finding) {
  std::string html =
      fmt::format(R"(<li data-cause="{0}"><p><strong>{0}</strong> {1} {2}</p><p>{3}</p>)",
                  escaped(finding.cause),
                  badge(to_string(finding.confidence),
                        fmt::format("{} confidence", to_string(finding.confidence))),
                  finding.bytes ? size(*finding.bytes) : "", prose(finding.summary));
  for (const std::string& evidence : finding.evidence)
    html += fmt::format(R"(<p class="evidence">{}</p>)", prose(evidence));
  std::string fixes;
  for (const Fix& fix : finding.fixes) fixes += fix_html(fix);
  if (!fixes.empty()) {
    html += fmt::format(
        R"(<details><summary>What helps ({})</summary><ul class="items">{}</ul></details>)",
        finding.fixes.size(), fixes);
  }
  return html + "</li>\n";
}

// All of them, where the outline has room for the first few.
Part findings(const Report& report, std::string_view heading) {
  constexpr std::size_t in_view = 3;
  const std::vector<Finding>& all = report.diagnosis.findings;
  if (all.empty()) return {};
  std::string first;
  std::string rest;
  for (std::size_t i = 0; i < all.size(); ++i) (i < in_view ? first : rest) += finding_html(all[i]);
  if (!rest.empty()) rest = later_items(rest, in_view, all.size());
  return part("findings", "Findings", heading,
              fmt::format(R"(<ol class="items">{}</ol>{})", first, rest));
}

Part message(const Failure& failure) {
  if (failure.kind == FailureKind::none || failure.quote.empty()) return {};
  return part("message", {}, "What the log says",
              fmt::format(R"(<blockquote>{}</blockquote><p class="faint">{}:{}</p>)",
                          escaped(failure.quote), escaped(failure.input), failure.line));
}

// Takes the section with one of these headings out of the outline.
std::optional<Section> take(Outline& outline, std::initializer_list<std::string_view> headings) {
  const auto found = std::ranges::find_if(outline.sections, [&](const Section& section) {
    return std::ranges::count(headings, section.heading) > 0;
  });
  if (found == outline.sections.end()) return std::nullopt;
  Section section = std::move(*found);
  outline.sections.erase(found);
  return section;
}

std::string page_of(const Report& report, const View& view) {
  Outline outline = outline_of(report, {});
  Part choices;
  if (report.search && !report.search->plans.empty()) {
    choices = plans(*report.search, outline.sections.at(0));
    outline.sections.erase(outline.sections.begin());
  }
  const std::optional<Section> why =
      take(outline, {"Why", "What stands out", "What is in the way"});
  const std::optional<Section> remedy = take(outline, {"What to change", "What would save memory"});
  const std::optional<Section> edits = take(outline, {"What was changed"});
  const bool is_scratch = report.evidence.failure.kind == FailureKind::kernel_scratch;
  const History history = is_scratch             ? History()
                          : report.saved_history ? *report.saved_history
                                                 : history_of(report.profile);

  const Part key =
      part("memory", {}, outline.memory_heading.empty() ? "On the device" : outline.memory_heading,
           is_scratch ? "" : memory_key(report));
  const std::string verdict = verdict_badge(report.verdict);
  std::vector<Part> parts = {
      opening(outline, verdict.empty() && outline.is_failure ? badge("bad", "Failed") : verdict,
              is_scratch ? "" : capacity_bar(report)),
      remedy ? part_for(*remedy, "remedy", true) : Part(),
      choices,
      charts(report, history),
      buffer_table(history, view),
      findings(report, why ? why->heading : "Findings"),
      message(report.evidence.failure)};
  // Beside the bar's key goes the remedy, or else the plans, or else the findings.
  std::erase_if(parts, [](const Part& each) { return each.html.empty(); });
  auto beside = std::ranges::find_if(parts, [](const Part& each) {
    return each.id == "remedy" || each.id == "plans" || each.id == "findings";
  });
  if (beside == parts.end()) beside = parts.emplace(parts.end());
  beside->html = fmt::format("<div class=\"pair\">{}{}</div>\n", key.html, beside->html);
  std::rotate(parts.begin() + 1, beside, beside + 1);
  if (edits) {
    Part list = part_for(*edits, "edits");
    list.label = "Edits";
    Part sides = before_and_after(report);
    Part curve = versions(report);
    sides.html =
        fmt::format("<div class=\"pair\">{}{}</div>\n", sides.html, std::exchange(curve.html, {}));
    parts.insert(parts.begin() + 1, {std::move(list), std::move(sides), std::move(curve)});
  }
  for (const Section& section : outline.sections)
    parts.push_back(part_for(section, fmt::format("part-{}", parts.size())));
  return document(outline.headline, parts);
}

}  // namespace
}  // namespace page

std::string report_html(const Report& report, const View& view) {
  return page::page_of(report, view);
}

}  // namespace hbmfit
