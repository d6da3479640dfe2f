#pragma once

#include <string>
#include <vector>

#include "hbmfit/model/architecture.h"
#include "hbmfit/read/config/keys.h"
#include "hbmfit/settings/job.h"

// What configuration files say of a model and of how it is run. These throw Error, naming the key.
namespace hbmfit {

struct ModelConfig {
  Architecture model{};
  Choices choices{};
  std::vector<std::string> warnings{};
  std::vector<std::string> unmodelled{};  // "capacity_factor=1.25": each widens the range
  bool is_guessed =
      false;  // its type is unknown, and it is taken for the decoder that it resembles
};

// Past these, a size is taken for a mistake.
inline constexpr std::int64_t most_layers = 4096;
inline constexpr std::int64_t most_heads = 4096;
inline constexpr std::int64_t most_experts = 16384;
inline constexpr std::int64_t most_width = std::int64_t{1} << 20;
inline constexpr std::int64_t most_vocab = std::int64_t{1} << 24;

// Throws Error if the sizes contradict each other.
void check_architecture(const Architecture& model);

// A Hugging Face config.json. Of a type that is unknown and resembles no decoder, the family is
// `unknown`.
ModelConfig read_hugging_face(const Keys& given);
bool is_hugging_face_key(std::string_view key);

// For a checkpoint of GPT-2, BERT or Llama, with the usual size of a head. Empty for others.
Keys config_implied_by(const Inventory& inventory);

// Whether it is stored with the weights but is not one, as a causal mask is.
bool is_buffer(const StoredWeight& weight);

// The readers of settings change `config` only by the keys that are there, so they serve for a file
// and for overrides alike.
bool looks_like_maxtext(const Keys& keys);
Architecture maxtext_base_model();
void read_maxtext_model(const Keys& keys, Architecture& model);
void read_maxtext_settings(const Keys& keys, ModelConfig& config);
void check_maxtext_keys(const Keys& overrides, ModelConfig& config);

bool looks_like_levanter(const Keys& keys);
ModelConfig read_levanter_model(const Keys& keys);
void read_levanter_settings(const Keys& keys, ModelConfig& config);
void check_levanter_keys(const Keys& overrides, ModelConfig& config);

// A setting that may change the memory, and the value with which it does not.
struct UnmodelledKey {
  std::string_view key;
  std::string_view neutral;
};
void note_unmodelled(const Keys& keys, std::initializer_list<UnmodelledKey> table,
                     ModelConfig& config);

// Refuses an override that is a slip for one of `known`. Any other that is not known is unmodelled,
// unless it holds one of the `harmless` words.
void check_keys(const Keys& overrides, const std::vector<std::string>& known, Names harmless,
                ModelConfig& config);

}  // namespace hbmfit
