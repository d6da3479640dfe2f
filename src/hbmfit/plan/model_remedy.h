#pragma once

#include <optional>
#include <vector>

#include "hbmfit/plan/model_job.h"

namespace hbmfit {

struct ModelAdvice {
  std::vector<Fix> fixes;        // each made alone; only those that save, cheapest first
  std::optional<Remedy> remedy;  // if anything saves
};

// Every saving is the difference of two estimates. `excess` is added to each of them: what the real
// job was seen to need beyond `now`, or fell short of it.
ModelAdvice advice_for(const ModelJob& job, const Trial& now, Bytes excess = {});

}  // namespace hbmfit
