#pragma once

#include <string_view>

#include "hbmfit/model/net.h"

// The parts that families share. Each takes and gives [batch, position, hidden] unless it says not.
namespace hbmfit::model {

// Over the last dimension, of the kind that the model uses.
Value norm(Net& net, std::string_view name, Value x);
Value dropout(Net& net, Value x, std::string_view axes);
Value mlp(Net& net, std::string_view name, Value x, std::int64_t width);
Value experts(Net& net, Value x);

struct Mask {
  bool is_causal = false;
  std::int64_t window = 0;
};

// On [batch, position, head, width], with fewer heads of keys than of queries if they are grouped.
Value attend(Net& net, Value q, Value k, Value v, Mask mask);

// The keys and values of earlier tokens, each [layer, batch, position, head, width]. Latent
// attention may have only one array.
struct Cache {
  Values arrays;
  Value layer;
  Value position;
};

// Projects, attends and projects back. Keys and values come from `source`.
Value attention(Net& net, std::string_view name, Value x, Value source, Mask mask,
                Cache* cache = nullptr);

// Arguments for so many layers and positions.
Values cache_arrays(Net& net, std::string_view name, std::int64_t layers, std::int64_t batch,
                    std::int64_t positions);

Value embed(Net& net, Value tokens);

// [batch, position, vocab], in the type that is computed in.
Value logits(Net& net, Value x);

// The mean cross-entropy of the output layer, in blocks if the settings say so.
Value language_loss(Net& net, Value x, Value labels);

// The forward passes. Each gives the loss in training, and otherwise the model's result.
Value decoder(Net& net);
Value encoder(Net& net);
Value encoder_decoder(Net& net);
Value diffusion_transformer(Net& net);

}  // namespace hbmfit::model
