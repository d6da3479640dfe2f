#pragma once

#include <optional>

#include "hbmfit/memory/profile.h"
#include "hbmfit/program/assignment.h"

namespace hbmfit {

ProgramTotals totals_of(const Assignment& assignment);

// Every byte of a compiled program, at the moment when its temporaries are largest. Without the
// compiler's assignment they are predicted; `reported_total`, from its memory usage report, then
// settles their sum. Throws Error if that cannot be this program's.
Profile profile_of(CompiledProgram compiled, Backend backend,
                   std::optional<Bytes> reported_total = {});

}  // namespace hbmfit
