#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/read/config/catalogue.h"
#include "hbmfit/read/config/config.h"
#include "hbmfit/settings/choice.h"

// The keys of Levanter's train_lm, September 2025.
namespace hbmfit {
namespace {

// Under `model.`, with their names in a config.json.
constexpr auto model_keys = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"hidden_dim", "hidden_size"},
    {"intermediate_dim", "intermediate_size"},
    {"num_layers", "num_hidden_layers"},
    {"num_heads", "num_attention_heads"},
    {"num_kv_heads", "num_key_value_heads"},
    {"head_dim", "head_dim"},
    {"tie_word_embeddings", "tie_word_embeddings"},
    {"use_bias", "attention_bias"},
    {"hybrid_norm", "post_norms"},
    {"n_routed_experts", "n_routed_experts"},
    {"n_shared_experts", "n_shared_experts"},
    {"num_experts_per_tok", "num_experts_per_tok"},
    {"sliding_window", "sliding_window"},
});

// Each type, and the built-in model that has its defaults.
constexpr auto types = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"gpt2", "gpt2"},
    {"llama", "llama2-7b"},
    {"mistral", "mistral-7b"},
    {"mixtral", "mixtral-8x7b"},
    {"gemma", "gemma-2b"},
    {"gemma2", "gemma2-2b"},
    {"gemma3", "gemma3-4b"},
    {"qwen", "qwen2.5-7b"},
    {"qwen3", "qwen3-8b"},
    {"olmo2", "olmo3-7b"},
});

const std::initializer_list<UnmodelledKey> unmodelled_keys = {
    {"trainer.model_averaging.type", ""},  {"trainer.quantization.int8", "false"},
    {"trainer.quantization.fp8", "false"}, {"trainer.fsdp_axis", "embed"},
    {"optimizer.skip_bad_steps", "false"},
};

// "f32", "p=f32,c=bfloat16" or "compute=bfloat16,params=float32,output=bfloat16"
void read_precision(std::string_view policy, Choices& choices) {
  for (const std::string_view part : split(policy, ',')) {
    const std::size_t equals = part.find('=');
    const std::string type(trim(part.substr(equals + 1)));
    const bool is_all = equals == std::string_view::npos;
    if (is_all || trim(part).starts_with('p')) choices["param-dtype"] = type;
    if (is_all || trim(part).starts_with('c')) choices["compute-dtype"] = type;
  }
}

void read_mesh(const Keys& keys, Choices& choices) {
  const auto size = [&](std::string_view key) { return size_at(keys, {key}, most_width, 1); };
  if (keys.contains("trainer.model_axis_size") || keys.contains("trainer.replica_ici_axis_size")) {
    choices["ici-mesh"] =
        fmt::format("data={},fsdp=-1,tensor={}", size("trainer.replica_ici_axis_size"),
                    size("trainer.model_axis_size"));
  }
  if (keys.contains("trainer.replica_dcn_axis_size"))
    choices["dcn-mesh"] = fmt::format("data={},fsdp=-1", size("trainer.replica_dcn_axis_size"));
}

void read_attention(const Keys& keys, Choices& choices) {
  const std::string backend = lower(text_at(keys, {"model.attn_backend"}).value_or("default"));
  const std::vector<std::string> backends = {"default", "splash", "nvte", "jax_flash", "vanilla"};
  if (std::ranges::count(backends, backend) == 0)
    refuse_unknown("model.attn_backend", backend, backends);
  if (backend == "jax_flash") {
    choices["attention"] = fmt::format(
        "block={}", size_at(keys, {"model.flash_attention_block_size"}, most_width, 1024));
  } else if (backend == "vanilla" || !flag_at(keys, {"model.use_flash_attention"}, true)) {
    choices["attention"] = "dense";
  } else if (backend != "default") {
    choices["attention"] = "flash";
  }
}

}  // namespace

bool looks_like_levanter(const Keys& keys) {
  return !keys_under(keys, "trainer.").empty() || !keys_under(keys, "model.").empty();
}

ModelConfig read_levanter_model(const Keys& keys) {
  const std::string type = text_at(keys, {"model.type"}).value_or("llama");
  const auto* const usual =
      std::ranges::find(types, type, [](const auto& each) { return each.first; });
  if (usual == types.end()) {
    std::vector<std::string> names;
    names.reserve(types.size());
    for (const auto& each : types) names.emplace_back(each.first);
    refuse_unknown("model.type", type, names);
  }
  const auto checkpoint = text_at(keys, {"initialize_from_hf"});
  if (checkpoint && flag_at(keys, {"use_hf_model_config"})) {
    const KnownModel& known = known_model(
        lower(*checkpoint) == "true"
            ? text_at(keys, {"model.reference_checkpoint"}).value_or(std::string(usual->second))
            : *checkpoint);
    ModelConfig config = read_hugging_face(known.config);
    config.model.name = known.name;
    return config;
  }
  Keys config_keys = known_model(usual->second).config;
  config_keys.erase("num_local_experts");
  if (type == "mixtral") config_keys["n_routed_experts"] = "8";
  if (type == "qwen3") config_keys["head_dim"] = "";
  for (const auto& [theirs, ours] : model_keys) {
    const std::string key = "model." + std::string(theirs);
    if (theirs.ends_with("dim") || theirs.starts_with("num_"))
      size_at(keys, {key}, most_width);  // checks it
    if (const auto text = text_at(keys, {key})) config_keys[std::string(ours)] = *text;
  }
  // The tokenizer, not the model, has the vocabulary.
  const std::string tokenizer = text_at(keys, {"data.tokenizer", "tokenizer"}).value_or("gpt2");
  const std::int64_t vocabulary =
      size_at(keys, {"data.vocab_size"}, most_vocab, vocabulary_of(tokenizer));
  if (vocabulary > 0) config_keys["vocab_size"] = std::to_string(vocabulary);
  if (const auto seq = text_at(keys, {"model.seq_len"}); seq && type == "gpt2")
    config_keys["n_positions"] = *seq;
  ModelConfig config = read_hugging_face(config_keys);
  config.model.name = type;
  if (vocabulary == 0) {
    config.unmodelled.push_back(
        fmt::format("the vocabulary of {} (taken as {}; `--data.vocab_size` gives it)",
                    printable(tokenizer), config.model.vocab));
  }
  return config;
}

void read_levanter_settings(const Keys& keys, ModelConfig& config) {
  Choices& choices = config.choices;
  choices["framework"] = "levanter";
  const auto copy = [&](std::string_view key, const char* setting, std::string_view prefix = "") {
    if (const auto text = text_at(keys, {key}); text && *text != "-1")
      choices[setting] = std::string(prefix) + *text;
  };
  copy("model.seq_len", "seq");
  copy("trainer.train_batch_size", "batch");
  copy("trainer.per_device_parallelism", "microbatch");
  copy("model.gradient_checkpointing", "remat");
  copy("model.scan_layers", "scan");
  copy("model.cross_entropy_block_size", "loss-block", "vocab=");
  const std::string optimizer = text_at(keys, {"optimizer.type"}).value_or("adam");
  if (optimizer == "lion" || optimizer == "muon") {
    choices["optimizer"] = optimizer;
  } else {
    note_unmodelled(keys, {{"optimizer.type", "adam"}}, config);
  }
  // Of a schedule of batches, the largest decides.
  std::int64_t largest = 0;
  for (const auto& [key, value] : keys_under(keys, "trainer.train_batch_size.")) {
    if (key.ends_with(".value")) largest = std::max(largest, parse_whole(value));
  }
  if (largest > 0 && !choices.contains("batch")) choices["batch"] = std::to_string(largest);
  copy("lora.r", "lora");
  if (text_at(keys, {"model.gradient_checkpointing"}) == "offload") {
    choices["remat"] = "full";
    choices["offload"] = "decoder_layer_input";
  }
  if (const auto policy = text_at(keys, {"trainer.mp"})) read_precision(*policy, choices);
  read_mesh(keys, choices);
  read_attention(keys, choices);
  note_unmodelled(keys, unmodelled_keys, config);
  if (!keys_under(keys, "model.gradient_checkpointing.").empty())
    config.unmodelled.emplace_back("the fields of model.gradient_checkpointing");
}

void check_levanter_keys(const Keys& overrides, ModelConfig& config) {
  std::vector<std::string> known = {"model.type",
                                    "model.seq_len",
                                    "model.gradient_checkpointing",
                                    "model.scan_layers",
                                    "model.cross_entropy_block_size",
                                    "model.attn_backend",
                                    "model.flash_attention_block_size",
                                    "model.use_flash_attention",
                                    "trainer.train_batch_size",
                                    "trainer.per_device_parallelism",
                                    "trainer.mp",
                                    "trainer.model_axis_size",
                                    "trainer.replica_ici_axis_size",
                                    "trainer.replica_dcn_axis_size",
                                    "trainer.tensor_parallel_axes",
                                    "trainer.id",
                                    "optimizer.type",
                                    "lora.r"};
  for (const auto& each : model_keys) known.push_back("model." + std::string(each.first));
  for (const UnmodelledKey& each : unmodelled_keys) known.emplace_back(each.key);
  check_keys(
      overrides, known,
      {"data.", "checkpoint_path", "checkpointer", "tracker", "wandb", "steps", "seed", "profiler",
       "log_", "eval", "learning_rate", "warmup", "decay", "beta", "schedule", "ray.", "hf_"},
      config);
}

}  // namespace hbmfit
