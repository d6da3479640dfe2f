#include "hbmfit/report/page/html.h"

#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/report/page/assets.h"

namespace hbmfit::page {
namespace {

constexpr std::size_t longest_name = 160;  // bytes, once escaped

void append_escaped(std::string& html, char c) {
  switch (c) {
    case '&':
      html += "&amp;";
      break;
    case '<':
      html += "&lt;";
      break;
    case '>':
      html += "&gt;";
      break;
    case '"':
      html += "&quot;";
      break;
    default:
      html += c;
  }
}

// It copies the element before it.
constexpr std::string_view copy_button =
    R"(<button type="button" class="copy scripted" aria-label="Copy" title="Copy"></button>)";

bool has_spans(std::string_view text) {
  const auto marks = std::ranges::count(text, '`');
  return marks > 0 && marks % 2 == 0;
}

// Keeps each size on one line with its unit.
std::string sentence(std::string_view text) {
  const std::vector<std::string_view> words = split(text, ' ');
  std::vector<std::string> pieces;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const bool is_size =
        i + 1 < words.size() && words[i + 1].size() >= 3 && words[i + 1].substr(1, 2) == "iB";
    pieces.push_back(escaped(words[i]));
    if (is_size)
      pieces.back() =
          fmt::format(R"(<span class="whole">{} {}</span>)", pieces.back(), escaped(words[++i]));
  }
  return join(pieces, " ");
}

std::string item_html(const Item& item, bool has_settings) {
  std::string html = "<li><p>";
  if (!item.lead.empty()) html += fmt::format("<strong>{}</strong> ", prose(item.lead));
  html += prose(item.text, item.details.empty() && contains(item.text, "=")) + "</p>";
  for (const std::string& detail : item.details)
    html +=
        fmt::format(R"(<p class="detail">{}</p>)", has_settings ? setting(detail) : prose(detail));
  if (!item.code.empty()) html += snippet(join(item.code, "\n"));
  return html + "</li>\n";
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : printable(text)) append_escaped(html, c);
  return html;
}

std::string clipped(std::string_view text) {
  std::string html;
  for (const char c : printable(text)) {
    if (html.size() >= longest_name && (c & 0xC0) != 0x80) return html + "\u2026";
    append_escaped(html, c);
  }
  return html;
}

std::string prose(std::string_view text, bool with_buttons) {
  if (!has_spans(text)) return sentence(text);
  std::string html;
  bool is_code = false;
  for (const std::string_view piece : split(text, '`')) {
    html += is_code
                ? fmt::format("<code>{}</code>{}", escaped(piece), with_buttons ? copy_button : "")
                : sentence(piece);
    is_code = !is_code;
  }
  return html;
}

std::string setting(std::string_view text) {
  if (text.empty() || has_spans(text)) return prose(text, true);
  return fmt::format("<span>{}</span>{}", escaped(text), copy_button);
}

std::string snippet(std::string_view text) {
  std::vector<std::string> lines;
  for (const std::string_view line : split(trim(text), '\n')) lines.push_back(escaped(line));
  return fmt::format(R"(<div class="snippet"><pre tabindex="0">{}</pre>{}</div>)",
                     join(lines, "\n"), copy_button);
}

std::string later_items(std::string_view html, std::size_t shown, std::size_t all) {
  return fmt::format(
      R"(<details><summary>{} more</summary><ol class="items" start="{}">{}</ol></details>)",
      all - shown, shown + 1, html);
}

std::string size(Bytes bytes) {
  return fmt::format(R"(<data value="{}">{}</data>)", bytes.count, to_string(bytes));
}

std::string extent(double fraction) {
  return fmt::format("{:.2f}%", 100 * std::clamp(fraction, 0.0, 1.0));
}

std::string caption(std::string_view look, double place, std::string_view html) {
  return place > 0.5 ? fmt::format(R"(<p class="caption before {}" style="margin-right:{}">{}</p>)",
                                   look, extent(1 - place), html)
                     : fmt::format(R"(<p class="caption after {}" style="margin-left:{}">{}</p>)",
                                   look, extent(place), html);
}

std::string swatch(Role role) {
  return fmt::format(R"(<i class="swatch paint {}"></i>)", to_string(role));
}

std::string badge(std::string_view look, std::string_view text) {
  return fmt::format(R"(<span class="badge {}">{}</span>)", escaped(look), escaped(text));
}

std::string verdict_badge(Verdict verdict) {
  switch (verdict) {
    case Verdict::fits:
      return badge("good", "Fits");
    case Verdict::too_close:
      return badge("unsure", "Too close to call");
    case Verdict::does_not_fit:
      return badge("bad", "Does not fit");
    case Verdict::unknown:
      break;
  }
  return {};
}

Part part(std::string id, std::string label, std::string_view heading, std::string_view html) {
  if (html.empty()) return {};
  std::string card = fmt::format("<section class=\"card\" id=\"{}\"><h2>{}</h2>\n{}</section>\n",
                                 escaped(id), escaped(heading), html);
  return {std::move(id), std::move(label), std::move(card)};
}

Part part_for(const Section& section, std::string id, bool has_settings) {
  std::string html;
  if (!section.introduction.empty())
    html += fmt::format(R"(<p class="lead">{}</p>)", prose(section.introduction));
  const std::string_view tag = section.numbered ? "ol" : "ul";
  html += fmt::format(R"(<{} class="items">)", tag);
  for (const Item& item : section.items) html += item_html(item, has_settings);
  html += fmt::format("</{}>", tag);
  if (!section.conclusion.empty()) html += fmt::format("<p>{}</p>", prose(section.conclusion));
  return part(std::move(id), {}, section.heading, html);
}

Part opening(const Outline& outline, std::string_view badge_html, std::string_view more_html) {
  std::string html = fmt::format(R"(<section id="verdict"><p class="place">{} {}</p><h1>{}</h1>)",
                                 badge_html, escaped(outline.place), prose(outline.headline));
  if (!outline.main_cause.empty())
    html += fmt::format(R"(<p class="cause">{}</p>)", prose(outline.main_cause));
  return {"verdict", {}, fmt::format("{}\n{}</section>\n", html, more_html)};
}

std::string document(std::string_view title, const std::vector<Part>& parts) {
  std::string links;
  std::string body;
  for (const auto& [id, label, html] : parts) {
    if (!label.empty())
      links += fmt::format(R"(<a href="#{}">{}</a>)", escaped(id), escaped(label));
    body += html;
  }
  // The policy forbids every request, and allows only the page's own script, by its hash.
  return fmt::format(
      R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{}'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>hbmfit: {}</title>
<link rel="icon" href="data:,">
<style>{}</style>
</head>
<body>
<header><b>hbmfit</b><nav aria-label="Contents">{}</nav><button type="button" id="theme" class="scripted">Light or dark</button></header>
<main>
{}</main>
<p id="announcement" class="unseen" role="status"></p>
<script type="module">{}</script>
</body>
</html>
)",
      script_digest(), clipped(title), styles(), links, body, script());
}

}  // namespace hbmfit::page
