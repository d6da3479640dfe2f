#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hbmfit/frameworks/job.h"

namespace hbmfit {

// The code that a framework attends with where it has no kernel.
enum class PlainAttention {
  textbook,      // a softmax in f32, on all the queries or on blocks of them
  unnormalised,  // in the type that is computed in; the result is divided, and not the weights
  tiled,         // a softmax in that type; in blocks, flash attention written as loops
};

// How a framework runs a model: its defaults, the settings that it has, and what its code does that
// memory can tell. A plan offers only what is listed here.
struct Habits {
  // Those of its earlier releases, if they differ, and the first JAX that came after them.
  const Habits& (*earlier)() = nullptr;
  Release renamed_by_jax{};

  Choices (*defaults)(Task task, const Circumstances& circumstances) = nullptr;

  // One line to paste for each setting, so that a change is the lines that differ.
  std::vector<std::string> (*spell)(const Settings& settings) = nullptr;

  std::vector<Task> tasks{};  // the first is the default
  std::vector<std::string> axes{};
  std::vector<Optimizer> optimizers{};
  std::vector<Remat> policies{};        // those that recompute least come first
  std::vector<std::string> offloads{};  // "optimizer", and names of activations
  std::vector<Attention::Kind> attentions{};
  LossBlock::Kind loss_block = LossBlock::Kind::none;
  std::vector<std::string> weight_types = {"s8", "s4"};  // to quantise to, widest first
  std::string cache_type = "fp8";                        // of 8 bits; empty if it has none
  std::vector<std::int64_t> lora_ranks{};                // if it takes only some, in order
  std::string whole_axes{};                              // as in Settings
  bool has_mu_dtype = false;
  bool has_zero1 = false;
  bool has_zero1_beside_fsdp = false;
  bool has_grad_dtype = false;
  bool may_keep_arguments = false;  // --no-donate

  PlainAttention plain_attention = PlainAttention::textbook;
  bool fuses_loss = false;                // with the output layer, so the logits are never whole
  bool takes_hosts_for_slices = false;    // on GPUs, where JAX gives each a `slice_index`
  bool casts_up_front = false;            // all weights, before the layers
  bool stores_frozen_as_used = false;     // weights that it does not train, in the computed type
  bool stacks_layers_second = false;      // in each weight, which it transposes for the scan
  bool shards_largest_dimension = false;  // and pads what does not divide, the batch too
  bool splits_residual_stream = false;    // over the tensor axis
  bool finishes_each_layer = false;       // its gradients, before the backward pass goes on
  bool repeats_kv_heads = false;          // to match the queries, before attention
  bool replicates_kv_heads = false;       // when the tensor axis has more devices than there are
  bool caches_whole_heads = false;        // in latent attention
  bool applies_dropout = false;           // the model's own rate
  bool loads_whole_on_host = false;
  bool restores_beside_fresh_state = false;  // unless the user gives it shapes alone
};

// Throws Error for a framework whose models we do not build.
const Habits& habits_of(Framework framework);
const Habits& habits_of(const Settings& settings);  // of the release that it names

// The words for an action in the framework's earlier releases, if they differ from today's and a
// job with this JAX has one of them.
std::optional<std::string_view> earlier_spelling(Action action, Framework framework,
                                                 const std::optional<Release>& jax);

// The activations that a policy may keep or offload.
const std::vector<std::string>& activation_names();

// NumPy's name: "bfloat16".
std::string numpy_name(ElementType type);

// Optax's `sgd` and `adafactor` keep none, and have no `mu_dtype`.
bool has_first_moment(Optimizer optimizer);

// The type in which the model's own weights are stored, as against its adapters.
ElementType weights_dtype(const Settings& settings);

// Whether the user's configuration has set this key of the framework's.
bool is_stated(const Settings& settings, std::string_view key);

// As the framework counts them among so many devices.
std::int64_t slices_among(std::int64_t devices, const Settings& settings);

// The share of each axis that crosses those slices: the outermost axes do.
Parallelism across_slices(const Settings& settings);

}  // namespace hbmfit
