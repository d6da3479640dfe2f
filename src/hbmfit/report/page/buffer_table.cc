#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/report/page/parts.h"

namespace hbmfit::page {
namespace {

constexpr std::size_t usual_rows = 20;

std::string sharding_of(const Buffer& buffer) {
  if (buffer.sharding.empty() && buffer.shards > 1)
    return fmt::format("whole, of a weight that {} devices share", buffer.shards);
  if (buffer.sharding.empty() && buffer.copies > 1) {
    return fmt::format(
        "the same on {} devices{}", buffer.copies,
        buffer.finer_spec.empty() ? "" : "; " + buffer.finer_spec + " would split it");
  }
  return buffer.sharding;
}

std::string_view origin_of(const Buffer& buffer) {
  constexpr auto names = std::to_array<std::string_view>(
      {"an argument", "a temporary", "a result", "the request that was refused",
       "already on the device", "held by the allocator", "outside the allocator"});
  return names.at(static_cast<std::size_t>(buffer.origin));
}

std::string facts_of(const Buffer& buffer) {
  std::string html;
  const auto add = [&](std::string_view term, const std::string& value) {
    if (!value.empty()) html += fmt::format("<dt>{}<dd>{}", term, value);
  };
  add("Is", std::string(origin_of(buffer)));
  add("Name", clipped(buffer.name));
  add("Made by", buffer.operation == "parameter" ? "" : clipped(buffer.operation));
  add("Each", size(buffer.bytes));
  add("Padding", buffer.padding > Bytes{} ? size(buffer.padding) + " of each" : "none");
  const std::string sharding = sharding_of(buffer);
  add("Sharding", sharding.empty() ? "not stated; this is one device's part" : clipped(sharding));
  return "<dl>" + html + "</dl>";
}

std::string remark_on(const Cohort& cohort) {
  const Buffer& buffer = cohort.buffer;
  std::vector<std::string> parts;
  if (!cohort.is_counted) parts.emplace_back("not in the total");
  if (!buffer.meaning.empty()) parts.push_back(buffer.meaning);
  if (buffer.basis == Basis::estimated) parts.emplace_back("role inferred");
  if (buffer.padding > buffer.bytes / 100)
    parts.push_back(percent(ratio(buffer.padding, buffer.bytes)) + " padding");
  if (!buffer.sharding.empty()) parts.push_back(buffer.sharding);
  return parts.empty() ? "" : fmt::format(" <small>{}</small>", clipped(join(parts, "; ")));
}

std::string array_cell(const Cohort& cohort) {
  const Buffer& buffer = cohort.buffer;
  if (cohort.is_tail) return "<em>smaller buffers, folded into one row</em>";
  if (!buffer.listed)
    return fmt::format("<em>{}{}</em>", clipped(buffer.meaning),
                       buffer.basis == Basis::estimated ? "; inferred" : "");
  const std::string shape = buffer.shape && !buffer.shape->is_tuple ? shape_with_axes(buffer)
                            : buffer.name.empty()                   ? "no shape"
                                                                    : buffer.name;
  return fmt::format("<details><summary><code>{}</code>{}</summary>{}</details>", clipped(shape),
                     remark_on(cohort), facts_of(buffer));
}

// The script finds the cells by their order.
std::string row_of(const Cohort& cohort) {
  const Buffer& buffer = cohort.buffer;
  const bool has_count = buffer.listed || cohort.is_tail;
  return fmt::format(R"(<tr data-role="{}"{}{}{}><td>{}<td>{}<td>{}<td>{}{}<td>{}<td>{})"
                     "\n",
                     to_string(buffer.role), cohort.is_counted ? "" : " data-uncounted",
                     buffer.origin == Origin::temporary ? "" : " data-lasting",
                     cohort.at_peak.count > 0 ? "" : " hidden", size(cohort.at_peak.bytes),
                     has_count ? std::to_string(cohort.at_peak.count) : "", array_cell(cohort),
                     swatch(buffer.role), name_of(buffer.role),
                     buffer.phase == Phase::unknown ? "" : to_string(buffer.phase),
                     clipped(buffer.source));
}

std::string group_options(const View& view) {
  constexpr auto options = std::to_array<std::pair<Key, std::string_view>>(
      {{Key::role, "role"}, {Key::source, "source"}, {Key::phase, "phase"}, {Key::shape, "shape"}});
  std::string html = R"(<option value="">nothing</option>)";
  for (const auto& [key, name] : options) {
    html += fmt::format("<option{}>{}</option>",
                        !view.by.empty() && view.by.front() == key ? " selected" : "", name);
  }
  return html;
}

}  // namespace

Part buffer_table(const History& history, const View& view) {
  if (std::ranges::none_of(history.cohorts, [](const Cohort& c) { return c.buffer.listed; }))
    return {};
  std::string rows;
  for (const Cohort& cohort : history.cohorts) rows += row_of(cohort);
  return part("buffers", "Buffers", "Buffers",
              fmt::format(R"(<div class="controls scripted">
<input type="search" id="search" aria-label="Search the buffers" placeholder="Search shapes, roles, sources">
<label>Group by <select id="group">{}</select></label>
<button type="button" id="only" hidden></button>
<span id="shown" class="faint hint" role="status"></span></div>
<div class="scroll"><table id="table" data-rows="{}"><thead><tr><th data-key="size" aria-sort="descending">Size<th data-key="count">Count<th data-key="shape">Array<th data-key="role">Role<th data-key="phase">Phase<th data-key="source">Source</thead>
<tbody>{}</tbody></table></div>
<button type="button" id="more" hidden></button>)",
                          group_options(view), view.top.value_or(usual_rows), rows));
}

}  // namespace hbmfit::page
