#pragma once

#include <string>

#include "hbmfit/report/text_style.h"

namespace hbmfit {

// The built-in models. Both end with a newline.
std::string models_text(const TextStyle& style);
std::string models_json();

}  // namespace hbmfit
