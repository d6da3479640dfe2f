#include "hbmfit/evidence/graphs.h"

#include <fmt/core.h>

#include "hbmfit/base/text.h"

namespace hbmfit {
namespace {

constexpr std::int64_t first_steps = 3;
// More than initialisation, the first steps and an evaluation account for.
constexpr std::int64_t many_compilations = 8;

// What was added from about halfway on, and after the first steps.
std::optional<Graphs::Reading> later_part(const Graphs& graphs) {
  const Graphs::Reading& last = graphs.readings.back();
  std::optional<Graphs::Reading> part;
  for (const auto& [steps, compilations] : graphs.readings) {
    if (steps < first_steps || last.steps - steps < first_steps) continue;
    if (!part || steps <= last.steps / 2)
      part = {last.steps - steps, last.compilations - compilations};
  }
  return part;
}

}  // namespace

Bytes need_of(const Graphs::Sizes& sizes) {
  return sizes.arguments + sizes.outputs - sizes.aliased + sizes.temporaries + sizes.code;
}

Compiling compiling_of(const Graphs& graphs) {
  if (graphs.readings.empty()) return Compiling::unclear;
  if (const auto later = later_part(graphs)) {
    if (later->compilations == 0) return Compiling::settled;
    const bool keeps_pace = later->compilations >= 3 && later->compilations >= later->steps / 10;
    return keeps_pace ? Compiling::recurring : Compiling::unclear;
  }
  const auto& [steps, compilations] = graphs.readings.back();
  if (compilations >= many_compilations && compilations > steps / 100)
    return compilations >= steps / 2 ? Compiling::recurring : Compiling::unclear;
  return compilations <= steps / 2 ? Compiling::settled : Compiling::unclear;
}

std::string compilations_text(const Graphs& graphs) {
  const auto& [steps, compilations] = graphs.readings.back();
  std::string text = count_of(compilations, "compilation");
  if (steps > 0) text += " in " + count_of(steps, "step");
  if (const auto later = later_part(graphs)) {
    text += fmt::format(", {} of them in the last {}",
                        later->compilations == 0 ? "none" : std::to_string(later->compilations),
                        later->steps);
  }
  return text;
}

}  // namespace hbmfit
