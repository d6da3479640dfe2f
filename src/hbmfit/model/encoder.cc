#include "hbmfit/model/parts.h"

namespace hbmfit::model {
namespace {

using trace::s32;

// BERT normalises each sum, where later models normalise what goes into each branch.
Value post_norm_layer(Net& net, Value x) {
  x = net.place(norm(net, "norm1", x + dropout(net, attention(net, "", x, x, {}), "btd")), "btd");
  return net.place(norm(net, "norm2", x + dropout(net, mlp(net, "", x, net.model.mlp), "btd")),
                   "btd");
}

Value pre_norm_layer(Net& net, Value x, bool is_causal, std::optional<Value> source) {
  const auto add = [&](Value branch) { x = net.place(x + dropout(net, branch, "btd"), "btd"); };
  const Value h = norm(net, "norm1", x);
  add(attention(net, "", h, h, {is_causal}));
  if (source) add(attention(net, "cross_", norm(net, "cross_norm", x), *source, {}));
  add(mlp(net, "", norm(net, "norm2", x), net.model.mlp));
  return x;
}

Value pre_norm_stack(Net& net, const std::string& name, std::int64_t count, Value x,
                     std::optional<Value> source = {}) {
  x = net.layers(name, count, {x}, [&](const Values& state, Value /*index*/) {
    return Values{pre_norm_layer(net, state[0], source.has_value(), source)};
  })[0];
  return norm(net, name + "_norm", x);
}

// A task's own head is a few columns, so a loss on the features stands for it.
Value result_of(const Net& net, Value features) {
  const Value wide = cast(features, trace::f32);
  return net.is_training() ? mean(wide * wide) : features;
}

Value vision_encoder(Net& net) {
  const Architecture& model = net.model;
  const Value patches = net.input("image", net.settings.compute_dtype, "btc",
                                  {net.settings.seq, model.patch_features});
  const Value x = net.dense("patches", "btc,cd->btd", patches, {model.hidden}, true) +
                  net.weight("class_token", "w", {model.hidden}) +
                  lookup(net.weight("positions", "pd", {model.positions, model.hidden}),
                         iota(net.trace, net.settings.seq));
  return result_of(
      net, slice(pre_norm_stack(net, "layers", model.layers, net.place(x, "btd")), 1, 0, 1));
}

}  // namespace

Value encoder(Net& net) {
  const Architecture& model = net.model;
  if (model.patch_features > 0) return vision_encoder(net);
  const Dims length = {net.settings.seq};
  Value x = embed(net, net.input("tokens", s32, "bt", length));
  if (model.token_types > 0) {
    x = x + lookup(net.weight("token_types", "pd", {model.token_types, model.hidden}),
                   net.input("segments", s32, "bt", length));
  }
  x = dropout(net, net.place(norm(net, "embed_norm", x), "btd"), "btd");
  x = net.layers("layers", model.layers, {x}, [&](const Values& state, Value /*index*/) {
    return Values{post_norm_layer(net, state[0])};
  })[0];
  if (!model.has_lm_head) {
    return result_of(
        net, apply(trace::Op::tanh,
                   net.dense("pooler", "btd,dc->btc", slice(x, 1, 0, 1), {model.hidden}, true)));
  }
  x = norm(net, "head_norm",
           gelu(net.place(net.dense("transform", "btd,dc->btc", x, {model.hidden}, true), "btd")));
  net.weight("head_bias", "v", {model.vocab});
  return net.is_training() ? language_loss(net, x, net.input("labels", s32, "bt", length))
                           : logits(net, x);
}

// Both sides have `seq` positions.
Value encoder_decoder(Net& net) {
  const Architecture& model = net.model;
  const Dims length = {net.settings.seq};
  constexpr std::int64_t distance_buckets = 32;
  for (const char* const name : {"encoder_distances", "decoder_distances"})
    net.weight(name, "ph", {distance_buckets, model.heads});
  const Value source = pre_norm_stack(net, "encoder", model.layers,
                                      embed(net, net.input("tokens", s32, "bt", length)));
  const Value labels = net.input("labels", s32, "bt", length);
  const Value x = pre_norm_stack(net, "decoder", model.decoder_layers, embed(net, labels), source);
  return net.is_training() ? language_loss(net, x, labels) : logits(net, x);
}

}  // namespace hbmfit::model
