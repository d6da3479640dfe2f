#include <algorithm>

#include "hbmfit/base/text.h"
#include "hbmfit/read/config/config.h"

// The names and shapes of Transformers' checkpoints give all of a config.json but the size of a
// head.
namespace hbmfit {
namespace {

class Weights {
 public:
  explicit Weights(const Inventory& inventory) : all_(inventory.weights) {}

  std::int64_t count(std::string_view ending) const {
    return std::ranges::count_if(
        all_, [&](const StoredWeight& each) { return each.name.ends_with(ending); });
  }

  // Of the first whose name ends so; 0 if there is none.
  std::int64_t dim(std::string_view ending, std::size_t at) const {
    const auto found = std::ranges::find_if(
        all_, [&](const StoredWeight& each) { return each.name.ends_with(ending); });
    return found != all_.end() && at < found->shape.dims.size() ? found->shape.dims[at] : 0;
  }

 private:
  const std::vector<StoredWeight>& all_;
};

Keys keys_with(const char* type,
               std::initializer_list<std::pair<const char*, std::int64_t>> sizes) {
  Keys keys = {{"model_type", type}};
  for (const auto& [key, size] : sizes) keys[key] = std::to_string(size);
  return keys;
}

}  // namespace

bool is_buffer(const StoredWeight& weight) {
  return (weight.name.ends_with("attn.bias") && weight.shape.dims.size() == 4) ||
         weight.name.ends_with("masked_bias") || weight.name.ends_with("position_ids") ||
         weight.name.ends_with("inv_freq") || contains(weight.name, ".running_");
}

Keys config_implied_by(const Inventory& inventory) {
  const Weights weights(inventory);
  constexpr std::int64_t older_head = 64;
  if (const std::int64_t layers = weights.count("attn.c_attn.weight"); layers > 0) {
    const std::int64_t hidden = weights.dim("wte.weight", 1);
    return keys_with("gpt2", {{"n_layer", layers},
                              {"n_embd", hidden},
                              {"n_head", hidden / older_head},
                              {"n_inner", weights.dim("mlp.c_fc.weight", 1)},
                              {"n_positions", weights.dim("wpe.weight", 0)},
                              {"vocab_size", weights.dim("wte.weight", 0)}});
  }
  if (const std::int64_t layers = weights.count("attention.self.query.weight"); layers > 0) {
    const std::int64_t hidden = weights.dim("word_embeddings.weight", 1);
    return keys_with("bert",
                     {{"num_hidden_layers", layers},
                      {"hidden_size", hidden},
                      {"num_attention_heads", hidden / older_head},
                      {"intermediate_size", weights.dim("intermediate.dense.weight", 0)},
                      {"max_position_embeddings", weights.dim("position_embeddings.weight", 0)},
                      {"type_vocab_size", weights.dim("token_type_embeddings.weight", 0)},
                      {"vocab_size", weights.dim("word_embeddings.weight", 0)}});
  }
  const std::int64_t layers = weights.count("mlp.gate_proj.weight");
  if (layers == 0 || layers != weights.count("self_attn.q_proj.weight")) return {};
  const std::int64_t hidden = weights.dim("embed_tokens.weight", 1);
  const std::int64_t normed = weights.dim("self_attn.q_norm.weight", 0);
  const std::int64_t head = normed > 0 ? normed : hidden > 2048 ? 2 * older_head : older_head;
  return keys_with("llama",
                   {{"num_hidden_layers", layers},
                    {"hidden_size", hidden},
                    {"head_dim", head},
                    {"num_attention_heads", weights.dim("self_attn.q_proj.weight", 0) / head},
                    {"num_key_value_heads", weights.dim("self_attn.k_proj.weight", 0) / head},
                    {"intermediate_size", weights.dim("mlp.gate_proj.weight", 0)},
                    {"vocab_size", weights.dim("embed_tokens.weight", 0)},
                    {"qk_norm", normed > 0},
                    {"qkv_bias", weights.count("self_attn.q_proj.bias") > 0},
                    {"tie_word_embeddings", weights.count("lm_head.weight") == 0}});
}

}  // namespace hbmfit
