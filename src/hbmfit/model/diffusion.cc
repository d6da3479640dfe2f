#include <array>

#include "hbmfit/model/parts.h"

// A video diffusion transformer, as EasyAnimate's. The video's tokens and the prompt's have weights
// of their own, and attend together.
namespace hbmfit::model {
namespace {

constexpr std::int64_t prompt_tokens = 256;
constexpr std::array<const char*, 2> streams = {"video_", "text_"};

// The time step gives each stream a shift, a scale and a gate.
struct Modulated {
  Values inputs;
  Values gates;
};

Modulated modulated(Net& net, const std::string& name, const Values& state, Value time) {
  const std::int64_t width = net.model.hidden;
  const Value all = net.place(
      net.dense(name + "_modulation", "bor,rc->boc", silu(time), {6 * width}, true), "boc");
  Modulated result;
  for (std::int64_t i = 0; i < 2; ++i) {
    const auto part = [&](std::int64_t which) {
      return slice(all, 2, (3 * i + which) * width, width);
    };
    result.inputs.push_back(norm(net, name, state[i]) * (part(1) + 1.0) + part(0));
    result.gates.push_back(part(2));
  }
  return result;
}

Values joint_attention(Net& net, const Values& inputs) {
  const Architecture& model = net.model;
  const trace::Setting scope = named_scope(net.trace, "attention");
  const auto joined = [&](const std::string& part) {
    Values parts;
    for (std::size_t i = 0; i < streams.size(); ++i) {
      const std::string name = streams.at(i) + part;
      const Value x = net.place(
          net.dense(name, "btd,dhw->bthw", inputs[i], {model.heads, model.head_size}, true),
          "bthw");
      parts.push_back(part == "wv" ? x : norm(net, name + "_norm", x));
    }
    return net.place(concatenate(parts, 1), "bthw");
  };
  const Value q = tag(joined("wq"), "query_proj");
  const Value k = tag(joined("wk"), "key_proj");
  const Value out = attend(net, q, k, tag(joined("wv"), "value_proj"), {});
  Values results;
  for (std::int64_t i = 0, start = 0; i < 2; start += inputs[i++].dim(1)) {
    results.push_back(tag(net.dense(std::string(streams.at(i)) + "wo", "bthw,hwd->btd",
                                    slice(out, 1, start, inputs[i].dim(1)), {model.hidden}, true),
                          "out_proj"));
  }
  return results;
}

Values block(Net& net, Values state, Value time) {
  const Modulated first = modulated(net, "norm1", state, time);
  const Values attended = joint_attention(net, first.inputs);
  for (std::size_t i = 0; i < streams.size(); ++i)
    state[i] = net.place(state[i] + first.gates[i] * attended[i], "btd");
  const Modulated second = modulated(net, "norm2", state, time);
  for (std::size_t i = 0; i < streams.size(); ++i) {
    state[i] = net.place(
        state[i] + second.gates[i] * mlp(net, streams.at(i), second.inputs[i], net.model.mlp),
        "btd");
  }
  return state;
}

}  // namespace

Value diffusion_transformer(Net& net) {
  const Architecture& model = net.model;
  const ElementType type = net.settings.compute_dtype;
  const auto embedded = [&](const char* name, const Dims& dims) {
    return net.place(
        net.dense(name, "btc,cd->btd", net.input(name, type, "btc", dims), {model.hidden}, true),
        "btd");
  };
  Value time = net.dense("time1", "bod,dr->bor", net.input("time", type, "boc", {1, model.hidden}),
                         {model.time_width}, true);
  time = net.place(net.dense("time2", "bor,rc->boc", silu(time), {model.time_width}, true), "bor");
  const Values first = {embedded("latents", {net.settings.seq, model.patch_features}),
                        embedded("prompt", {prompt_tokens, model.text_width})};
  const Values last =
      net.layers("blocks", model.layers, first,
                 [&](const Values& state, Value /*index*/) { return block(net, state, time); });
  const Value both =
      net.dense("final_modulation", "bor,rc->boc", silu(time), {2 * model.hidden}, true);
  const Value x = norm(net, "final_norm", last[0]) * slice(both, 2, 0, model.hidden) +
                  slice(both, 2, model.hidden, model.hidden);
  const Value noise =
      net.place(net.dense("output", "btd,dc->btc", x, {model.output_features}, true), "btc");
  if (!net.is_training()) return noise;
  const Value error =
      cast(noise - net.input("noise", type, "btc", {net.settings.seq, model.output_features}),
           trace::f32);
  return mean(error * error);
}

}  // namespace hbmfit::model
