#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "hbmfit/report/outline.h"

// What all pages are made of. Every function gives markup, and takes plain text unless its
// parameter is called `html`.
namespace hbmfit::page {

// Safe in an element, and in an attribute between double quotation marks.
std::string escaped(std::string_view text);

// The same, cut short if it is very long.
std::string clipped(std::string_view text);

// With `spans` as code, and if asked, a button beside each that copies it.
std::string prose(std::string_view text, bool with_buttons = false);

// A setting in a sentence, with a button for each span of code, or else one for the whole.
std::string setting(std::string_view text);

// Lines to paste, with a button that copies them.
std::string snippet(std::string_view text);

// The rest of a numbered list, a click away.
std::string later_items(std::string_view html, std::size_t shown, std::size_t all);

// "1.96 GiB", with the exact count for scripts.
std::string size(Bytes bytes);

// "42.50%" of a width or a height, for a style.
std::string extent(double fraction);

// Words above or below a bar, on whichever side of their place along it has room.
std::string caption(std::string_view look, double place, std::string_view html);

std::string swatch(Role role);
std::string badge(std::string_view look, std::string_view text);
std::string verdict_badge(Verdict verdict);

struct Part {
  std::string id;
  std::string label;  // in the list of contents; none leaves it out
  std::string html;   // none leaves the part out
};

// A card with a heading.
Part part(std::string id, std::string label, std::string_view heading, std::string_view html);
Part part_for(const Section& section, std::string id, bool has_settings = false);

// The top of a page: the headline, the main cause and the place.
Part opening(const Outline& outline, std::string_view badge_html, std::string_view more_html);

std::string document(std::string_view title, const std::vector<Part>& parts);

}  // namespace hbmfit::page
