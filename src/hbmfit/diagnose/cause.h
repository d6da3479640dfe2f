#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "hbmfit/diagnose/case.h"

namespace hbmfit {

struct Cause {
  std::string_view id;     // stable: "model-state"
  std::string_view title;  // completes "Main cause: ..."
  std::string_view meaning;
  std::string_view help;
  std::optional<Finding> (*rule)(const Case&);
};

// Between findings that weigh the same, the cause that is earlier here comes first.
const std::vector<Cause>& all_causes();

// Throws Error, with the nearest ids.
const Cause& cause_by_id(std::string_view id);

// Each has its own file in causes/.
namespace causes {
Cause model_state();
Cause activations();
Cause attention_scores();
Cause logits();
Cause kv_cache();
Cause oversized_buffer();
Cause replicated_value();
Cause padding();
Cause layout_copy();
Cause unsharded_gradient();
Cause gathered_weights();
Cause duplicate_gather();
Cause upfront_cast();
Cause missing_donation();
Cause fragmentation();
Cause resident_buffers();
Cause other_process();
Cause preallocation();
Cause kernel_scratch();
Cause host_memory();
Cause mesh_topology();
Cause indivisible_sharding();
Cause input_mismatch();
Cause api_misuse();
Cause size_overflow();
Cause memory_growth();
Cause captured_constants();
Cause cpu_fallback();
Cause recompilation();
Cause over_capacity();
Cause undetermined();
}  // namespace causes

}  // namespace hbmfit
