#include "hbmfit/model/architecture.h"

#include <algorithm>
#include <tuple>

#include "hbmfit/base/bytes.h"

namespace hbmfit {

std::vector<LayerKind> kinds_in(const std::vector<LayerShape>& plan) {
  std::vector<LayerKind> kinds;
  for (const LayerShape& shape : plan) {
    const auto known = std::ranges::find(kinds, shape, &LayerKind::shape);
    ++(known != kinds.end() ? *known : kinds.emplace_back(LayerKind{shape})).count;
  }
  return kinds;
}

std::int64_t cycle_of(const Architecture& model) {
  constexpr std::int64_t longest_cycle = 8;
  const std::vector<LayerShape>& plan = model.plan;
  for (std::int64_t size = 1; size <= std::min<std::int64_t>(longest_cycle, std::ssize(plan));
       ++size) {
    // A few dense layers before the experts are not a cycle.
    if (size == std::ssize(plan) && plan.front().attention == plan.back().attention) break;
    if (std::equal(plan.begin() + size, plan.end(), plan.begin())) return size;
  }
  return 1;
}

Architecture stage_of(Architecture model, std::int64_t stages) {
  model.layers = ceil_divide(model.layers, stages);
  model.decoder_layers = ceil_divide(model.decoder_layers, stages);
  model.single_layers = ceil_divide(model.single_layers, stages);
  model.is_tied = true;  // a stage has one end at most
  if (model.plan.empty()) return model;
  // Each kind has its share, and what does not divide is of the largest kind.
  std::vector<LayerKind> kinds = kinds_in(model.plan);
  std::int64_t left = model.layers;
  for (LayerKind& kind : kinds) left -= kind.count /= stages;
  std::ranges::max_element(kinds, {}, [](const LayerKind& kind) {
    const AttentionShape& attention = kind.shape.attention;
    return std::tuple(kind.shape.has_experts, attention.heads > 0 && !attention.shares_cache,
                      attention.window == 0);
  })->count += left;
  model.plan.clear();
  for (const auto& [shape, count] : kinds) model.plan.insert(model.plan.end(), count, shape);
  return model;
}

Architecture with_kv_heads(Architecture model, std::int64_t least) {
  for (LayerShape& layer : model.plan) {
    AttentionShape& shape = layer.attention;
    if (shape.kv_rank == 0 && shape.out_rank == 0 && shape.heads % least == 0)
      shape.kv_heads = std::min(std::max(shape.kv_heads, least), shape.heads);
  }
  return model;
}

bool has_unmeasured_layers(const Architecture& model) {
  return model.streams > 0 || model.layer_embedding > 0 ||
         std::ranges::any_of(model.plan, [](const LayerShape& layer) {
           return layer.recurrence.heads > 0 || layer.attention.index_heads > 0;
         });
}

}  // namespace hbmfit
