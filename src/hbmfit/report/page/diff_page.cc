#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/report/page.h"
#include "hbmfit/report/page/html.h"

namespace hbmfit {
namespace page {
namespace {

constexpr std::size_t first_rows = 16;  // the others are a click away
constexpr std::size_t most_rows = 1000;

Bytes magnitude(const Difference& row) {
  return std::max(row.after - row.before, row.before - row.after);
}

std::string totals_bar(const DiffReport& report) {
  const Bytes before = report.before.total;
  const Bytes after = report.after.total;
  const Bytes full = std::max({before, after, before + report.budget.value_or(Bytes{})});
  const Bytes common = std::min(before, after);
  const auto line = [&](std::string_view name, Bytes total, std::string_view paint,
                        std::string_view marks) {
    return fmt::format(
        R"(<p id="{0}">{0} {1}</p><div class="track"><div class="strip"><i class="paint unattributed" style="width:{2}"></i>)"
        R"(<i class="paint {3}" style="width:{4}"></i></div>{5}</div>)",
        name, size(total), extent(ratio(common, full)), paint, extent(ratio(total - common, full)),
        marks);
  };
  std::string mark;
  std::string words;
  if (report.budget) {
    const double place = ratio(before + *report.budget, full);
    mark = fmt::format(R"(<i class="beyond" style="left:{}"></i>)", extent(place));
    words = caption("capacity", place, "budget +" + size(*report.budget));
  }
  return fmt::format(R"(<figure id="totals">{}{}{}</figure>)", line("before", before, "shrank", ""),
                     line("after", after, "grew", mark), words);
}

std::string row_html(const Difference& row, std::string_view label_html, Bytes largest) {
  const Bytes change = row.after - row.before;
  const bool grew = change > Bytes{};
  return fmt::format(
      R"(<tr><th scope="row">{}<td>{}<td>{}<td><strong>{}{}</strong><td class="swing"><i class="paint {}" style="width:{}"></i>)"
      "\n",
      label_html, size(row.before), size(row.after), grew ? "+" : "", size(change),
      grew ? "grew" : "shrank", extent(std::min(ratio(magnitude(row), largest), 1.0) / 2));
}

std::string table_of(std::vector<Difference> rows, bool by_source) {
  if (rows.empty()) return {};
  const Bytes largest = magnitude(rows.front());
  const std::size_t others = rows.size() - std::min(rows.size(), most_rows);
  Difference rest{Role::unattributed};
  for (; rows.size() > most_rows; rows.pop_back()) {
    rest.before += rows.back().before;
    rest.after += rows.back().after;
  }
  std::array<std::string, 2> bodies;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Difference& row = rows[i];
    const std::string source = row.source.empty() ? "<em>no source line</em>" : clipped(row.source);
    bodies.at(i < first_rows ? 0 : 1) += row_html(
        row,
        by_source
            ? fmt::format("{}{} <small>{}</small>", swatch(row.role), source, name_of(row.role))
            : fmt::format("{}{}", swatch(row.role), name_of(row.role)),
        largest);
  }
  if (others > 0) bodies[1] += row_html(rest, fmt::format("<em>{} others</em>", others), largest);
  const auto table = [&](std::string_view body) {
    return fmt::format(
        R"(<table class="changes"><thead><tr><th>{}<th>Before<th>After<th>Change)"
        R"(<th class="swing">shrank &middot; grew&ensp;&ensp;</thead><tbody>{}</tbody></table>)",
        by_source ? "Source" : "Role", body);
  };
  if (bodies[1].empty()) return table(bodies[0]);
  return fmt::format(
      "{}<details><summary>{}</summary>{}</details>", table(bodies[0]),
      count_of(static_cast<std::int64_t>(rows.size() + others - first_rows), "smaller change"),
      table(bodies[1]));
}

std::string page_of(const DiffReport& report) {
  const Outline outline = outline_of(report, std::nullopt);
  const Bytes change = report.after.total - report.before.total;
  const std::string verdict =
      report.budget ? badge(outline.is_failure ? "bad" : "good",
                            outline.is_failure ? "Over budget" : "Within budget")
      : change > Bytes{} ? badge("bad", "Grew")
                         : badge("good", change == Bytes{} ? "Unchanged" : "Shrank");
  std::vector<Part> parts = {
      opening(outline, verdict, totals_bar(report)),
      part("roles", "By role", outline.memory_heading, table_of(report.roles, false)),
      part("sources", "By source", "By source line", table_of(report.sources, true))};
  for (const Section& section : outline.sections)
    parts.push_back(part_for(section, fmt::format("part-{}", parts.size())));
  return document(outline.headline, parts);
}

}  // namespace
}  // namespace page

std::string diff_html(const DiffReport& report) { return page::page_of(report); }

}  // namespace hbmfit
