#include "hbmfit/model/compressed_pool.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "hbmfit/base/bytes.h"

// The figures are those of vLLM 0.33: models/deepseek_v4/ gives each layer's pages, and
// v1/core/kv_cache_planning.py packs them into blocks.
namespace hbmfit::model {
namespace {

constexpr std::int64_t pooled_page_tokens = 256;
constexpr std::int64_t window_page_tokens = 64;

std::int64_t aligned_page(std::int64_t rows, std::int64_t row_bytes) {
  constexpr std::int64_t kernel_stride = 576;
  return round_up((Bytes{row_bytes} * rows).count, kernel_stride);
}

// A byte for each feature, another for each of the 64 that carry the position, and 8 of scales.
std::int64_t packed_key_bytes(const AttentionShape& shape) { return shape.head_size + 64 + 8; }

// A byte for each feature, and an f32 scale for every 128.
std::int64_t packed_index_bytes(const AttentionShape& shape) {
  return shape.index_size + 4 * ceil_divide(shape.index_size, 128);
}

// The layers that keep one thing for the latest tokens only, and so free their pages together.
struct WindowPages {
  std::int64_t window = 0;
  std::int64_t page_tokens = 0;
  std::int64_t layer_bytes = 0;  // of one layer's page, or pair of pages
  bool is_pair = false;          // the index has a page too, and the two stay in one block
  std::int64_t layers = 0;
};

// The keys and gates, in f32, of the tokens that are not yet pooled. Pooling by 4 overlaps, so it
// keeps twice the tokens at twice the width.
WindowPages unpooled_pages(const AttentionShape& shape) {
  const std::int64_t spans = shape.compression == 4 ? 2 : 1;
  const std::int64_t tokens = shape.compression == 4 ? 4 : 8;
  const auto page = [&](std::int64_t width) { return aligned_page(tokens, 2 * spans * width * 4); };
  const bool has_index = shape.index_heads > 0;
  return {spans * shape.compression, tokens,
          page(shape.head_size) + (has_index ? page(shape.index_size) : 0), has_index};
}

// How many layers of a kind share a block: the number that leaves the fewest places empty, and of
// equals the largest. Pairs are never divided.
std::int64_t layers_per_block(const std::vector<WindowPages>& kinds) {
  std::int64_t least = 1;
  std::int64_t most = 1;
  for (const WindowPages& kind : kinds) {
    most = std::max(most, kind.layers);
    if (kind.is_pair) least = std::max(least, kind.layers);
  }
  std::pair<std::int64_t, std::int64_t> best = {INT64_MAX, most};
  for (std::int64_t count = least; count <= most; ++count) {
    std::int64_t empty = 0;
    for (const WindowPages& kind : kinds) empty += round_up(kind.layers, count) - kind.layers;
    if (empty <= best.first) best = {empty, count};
  }
  return best.second;
}

}  // namespace

BlockPool compressed_pool(const Architecture& model, const Settings& settings,
                          std::int64_t requests) {
  Bytes pooled;  // the pages of all layers for the same tokens, which share one block
  std::map<std::pair<std::int64_t, std::int64_t>, WindowPages> by_window;
  const auto add = [&](const WindowPages& pages) {
    ++by_window.try_emplace({pages.window, pages.page_tokens}, pages).first->second.layers;
  };
  for (const LayerShape& layer : model.plan) {
    const AttentionShape& shape = layer.attention;
    add({shape.window > 0 ? shape.window : settings.seq, window_page_tokens,
         aligned_page(window_page_tokens, packed_key_bytes(shape))});
    if (shape.compression == 0) continue;
    add(unpooled_pages(shape));
    const std::int64_t rows = ceil_divide(pooled_page_tokens, shape.compression);
    pooled += Bytes{aligned_page(rows, packed_key_bytes(shape))};
    if (shape.index_heads > 0) pooled += Bytes{aligned_page(rows, packed_index_bytes(shape))};
  }
  std::vector<WindowPages> kinds;
  kinds.reserve(by_window.size());
  for (const auto& [window, kind] : by_window) kinds.push_back(kind);

  // Pages that a window has left are freed only once their step has ended, and steps overlap.
  const std::int64_t in_flight = (settings.mesh.pipeline + 1) * settings.step_tokens;
  const std::int64_t share = ceil_divide(in_flight, requests);
  const std::int64_t sharers = layers_per_block(kinds);
  Bytes block = pooled;
  std::int64_t blocks = pooled > Bytes{} ? ceil_divide(settings.seq, pooled_page_tokens) : 0;
  for (const WindowPages& kind : kinds) {
    const std::int64_t groups = ceil_divide(kind.layers, sharers);
    const std::int64_t tokens = std::min(kind.window - 1 + share, settings.seq);
    block = std::max(block, Bytes{kind.layer_bytes} * ceil_divide(kind.layers, groups));
    blocks += groups * (ceil_divide(tokens, kind.page_tokens) + 1);  // it may start mid-page
  }
  return {blocks * requests, block.count};
}

}  // namespace hbmfit::model
