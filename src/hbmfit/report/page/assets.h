#pragma once

#include <string_view>

// The files of src/page/. cmake/Page.cmake defines these.
namespace hbmfit::page {

std::string_view styles();
std::string_view script();
std::string_view script_digest();  // SHA-256 in base 64, by which the page's policy allows it

}  // namespace hbmfit::page
