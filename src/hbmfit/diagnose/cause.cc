#include "hbmfit/diagnose/cause.h"

#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"

namespace hbmfit {

const std::vector<Cause>& all_causes() {
  using namespace causes;
  static const std::vector<Cause> all = {missing_donation(),
                                         model_state(),
                                         oversized_buffer(),
                                         activations(),
                                         attention_scores(),
                                         logits(),
                                         kv_cache(),
                                         replicated_value(),
                                         padding(),
                                         layout_copy(),
                                         unsharded_gradient(),
                                         gathered_weights(),
                                         duplicate_gather(),
                                         upfront_cast(),
                                         fragmentation(),
                                         resident_buffers(),
                                         preallocation(),
                                         other_process(),
                                         kernel_scratch(),
                                         host_memory(),
                                         mesh_topology(),
                                         indivisible_sharding(),
                                         input_mismatch(),
                                         api_misuse(),
                                         size_overflow(),
                                         memory_growth(),
                                         captured_constants(),
                                         cpu_fallback(),
                                         recompilation(),
                                         over_capacity(),
                                         undetermined()};
  return all;
}

const Cause& cause_by_id(std::string_view id) {
  std::string wanted = lower(trim(id));
  std::ranges::replace_if(wanted, [](char c) { return c == '_' || c == ' '; }, '-');
  std::vector<std::string> ids;
  for (const Cause& cause : all_causes()) {
    if (cause.id == wanted) return cause;
    ids.emplace_back(cause.id);
  }
  const std::vector<std::string> close = nearest(wanted, ids);
  throw Error(fmt::format(
      "unknown cause '{}'; {}", id,
      close.empty() ? "see hbmfit list causes" : "did you mean " + join_words(close, "or") + "?"));
}

}  // namespace hbmfit
