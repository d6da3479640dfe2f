#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/model/compressed_pool.h"
#include "hbmfit/model/framework_parts.h"
#include "hbmfit/model/parts.h"

namespace hbmfit::model {
namespace {

using trace::s32;

// Layers that are alike. Memory does not depend on how the kinds are interleaved.
struct Stack {
  std::string name;
  std::int64_t count = 0;
  LayerShape shape{};
};

// The layers as they are run. Where a window shortens only the work, the layers that differ in
// nothing else are given their average, and so become alike.
std::vector<LayerShape> plan_of(const Net& net) {
  std::vector<LayerShape> plan = net.model.plan;
  if (net.settings.param_dtype != net.model.stored_dtype) {
    for (LayerShape& shape : plan) shape.stored.clear();
  }
  if (shortens_cache(net)) return plan;
  for (LayerShape& shape : plan) shape.attention.window = 0;
  std::vector<LayerShape> averaged = plan;
  for (const auto& [shape, count] : kinds_in(plan)) {
    std::int64_t local = 0;
    std::int64_t seen = 0;
    for (std::size_t i = 0; i < plan.size(); ++i) {
      const std::int64_t window = plan[i] == shape ? net.model.plan[i].attention.window : 0;
      local += window > 0 ? 1 : 0;
      seen += window;
    }
    seen += (count - local) * net.settings.seq / 2;
    for (std::size_t i = 0; local > 0 && i < plan.size(); ++i) {
      if (plan[i] == shape) averaged[i].attention.window = seen / count;
    }
  }
  return averaged;
}

std::vector<Stack> stacks_of(const Net& net) {
  std::vector<Stack> stacks;
  std::map<std::string, int> uses;
  for (auto& [shape, count] : kinds_in(plan_of(net))) {
    std::string name =
        fmt::format("{}{}{}layers", shape.recurrence.heads > 0 ? "recurrent_" : "",
                    shape.attention.window > 0 && shortens_cache(net) ? "local_" : "",
                    net.model.experts > 0 && shape.mlp > 0 ? "dense_" : "");
    if (const int use = ++uses[name]; use > 1) name += std::to_string(use);
    stacks.push_back({std::move(name), count, std::move(shape)});
  }
  return stacks;
}

// What the layers are given of the tokens.
struct Embedded {
  Value stream;
  std::optional<Value> for_layers{};  // side by side, if each has an embedding of its own
};

Embedded embedded(Net& net, Value tokens) {
  const Architecture& model = net.model;
  const Value x = dropout(net, embed(net, tokens), "btd");
  if (model.layer_embedding == 0) return {spread_streams(net, x)};
  const std::int64_t width = model.layers * model.layer_embedding;
  const Value own = lookup(net.weight("layer_embed", "vd", {model.layer_vocab, width}), tokens);
  return {
      spread_streams(net, x),
      net.place(net.place(own, "btc") + net.dense("to_layers", "btd,dc->btc", x, {width}), "btc")};
}

Value mixed(Net& net, Value x, Cache* cache) {
  const LayerShape& shape = *net.current;
  if (shape.attention.heads == 0) return recurrence(net, x, cache);
  Value y = attention(net, "", x, x, {true, shape.attention.window}, cache);
  if (shape.recurrence.heads > 0) y = y + recurrence(net, x, cache);
  if (const std::int64_t rank = net.model.residual_rank; rank > 0) {
    y = y + net.dense("residual_up", "btr,rd->btd",
                      net.dense("residual_down", "btd,dr->btr", x, {rank}), {x.dim(2)});
  }
  return y;
}

Value layer(Net& net, Value x, const LayerShape& shape, const std::optional<Value>& for_layers,
            Cache* cache) {
  const Architecture& model = net.model;
  const trace::Setting current(net.current, &shape);
  const auto finished = [&](const char* post_norm, Value branch) {
    return dropout(net, model.has_post_norms ? norm(net, post_norm, branch) : branch, "btd");
  };
  const Value input = x;
  if (shape.attention.heads > 0 || shape.recurrence.heads > 0) {
    x = residual(net, "mix1", x, [&](Value h) {
      return finished("post_norm1", mixed(net, norm(net, "norm1", h), cache));
    });
  }
  if (shape.has_experts || shape.mlp > 0) {
    x = residual(net, "mix2", x, [&](Value h) {
      h = norm(net, "norm2", model.is_parallel && model.streams == 0 ? input : h);
      return finished("post_norm2",
                      shape.has_experts ? experts(net, h) : mlp(net, "", h, shape.mlp));
    });
  }
  if (!for_layers) return x;
  return residual(net, "mix3", x, [&](Value h) {
    // Every layer's part is of one size, so the first stands for each.
    const Value own = slice(*for_layers, 2, 0, model.layer_embedding);
    const Value gate = gelu(net.dense("embed_gate", "btd,dc->btc", h, {model.layer_embedding}));
    return norm(net, "embed_norm",
                net.dense("embed_out", "btc,cd->btd", gate * own, {model.hidden}));
  });
}

// MaxText scans whole cycles of unlike layers, and recomputes each cycle at once. Only
// its custom policy keeps the inputs of the layers inside one, and only a TPU's scheduler then
// takes those layers one at a time.
std::int64_t layers_in_block(const Net& net) {
  const Settings& s = net.settings;
  if (s.framework != Framework::maxtext || !net.is_training() || !s.scan ||
      s.remat.kind != Remat::Kind::names ||
      (s.backend == Backend::tpu && (s.remat.name == "custom" || !s.offload.empty())))
    return 1;
  return cycle_of(net.model);
}

Value stacked(Net& net, const Embedded& in, const Stack& stack) {
  return net.layers(stack.name, stack.count, {in.stream},
                    [&](const Values& state, Value /*index*/) {
                      return Values{layer(net, state[0], stack.shape, in.for_layers, nullptr)};
                    })[0];
}

Value through_layers(Net& net, Embedded in) {
  const std::int64_t size = layers_in_block(net);
  if (size == 1) {
    for (const Stack& stack : stacks_of(net)) in.stream = stacked(net, in, stack);
    return merged_streams(net, in.stream);
  }
  const std::vector<LayerShape> plan = plan_of(net);
  std::int64_t written = 0;
  const Net::Layer next = [&](const Values& state, Value /*index*/) {
    return Values{layer(net, state[0], plan[written++ % size], in.for_layers, nullptr)};
  };
  return merged_streams(net, net.blocks("layers", net.model.layers, size, {in.stream}, next)[0]);
}

// Each further layer predicts one more token from the last one's state, with the same two ends.
Value prediction_loss(Net& net, Value x, Value labels, Value loss) {
  LayerShape shape = net.model.plan.back();
  shape.attention.window = 0;
  for (std::int64_t i = 0; i < net.model.prediction_layers; ++i) {
    const std::string name = "prediction" + std::to_string(i);
    const Value both = concatenate(
        {norm(net, name + "_norm1", embed(net, labels)), norm(net, name + "_norm2", x)}, 2);
    x = net.place(net.dense(name + "_join", "btc,cd->btd", both, {net.model.hidden}), "btd");
    x = merged_streams(net, stacked(net, {spread_streams(net, x)}, {name, 1, shape}));
    loss = loss + language_loss(net, norm(net, name + "_norm3", x), labels);
  }
  return loss;
}

// Arguments that hold every request, in so many rows.
Cache cache_for(Net& net, const Stack& stack, std::int64_t rows) {
  std::vector<CacheArray> parts = attention_cache(net, stack.shape.attention);
  for (CacheArray& part : recurrence_cache(net, stack.shape.recurrence))
    parts.push_back(std::move(part));
  Cache cache;
  for (const auto& [name, type, own] : parts) {
    const Dims dims = {stack.count, rows, own[0] * ceil_divide(net.settings.batch, rows), own[1],
                       own[2]};
    cache.arrays[name] =
        parameter(net.trace, fmt::format("cache['{}']['{}']", stack.name, name),
                  stated(Role::kv_cache, "lbtkw"), type, dims, net.activation_spec("lbskw", dims));
  }
  return cache;
}

// The layers of a server whose kernels read and write one pool of blocks, in place. Their
// temporaries are those of the step's own tokens.
Value through_pool(Net& net, Embedded in, std::int64_t rows) {
  const BlockPool size =
      compressed_pool(net.model, net.settings, ceil_divide(net.settings.batch, rows));
  const Dims dims = {rows, size.blocks, size.block_bytes};
  const Value pool = parameter(net.trace, "cache['blocks']", stated(Role::kv_cache, "bzw"),
                               {"u8", 8}, dims, net.activation_spec("bzw", dims));
  net.trace.outputs.push_back({pool.id, pool.id});
  for (const Stack& stack : stacks_of(net)) in.stream = stacked(net, in, stack);
  return in.stream;
}

// The layers of a server that has arrays for each stack of them.
Value through_caches(Net& net, const Embedded& in, Value position, std::int64_t rows) {
  Value x = in.stream;
  std::map<std::int64_t, Cache> by_window;  // the latest keys, for the layers that share them
  for (const Stack& stack : stacks_of(net)) {
    const AttentionShape& attention = stack.shape.attention;
    const Cache before = cache_for(net, stack, rows);
    Values state = {x};
    for (const auto& [name, array] : before.arrays) state.push_back(array);
    const auto holding = [&](const Values& arrays, Value index) {
      Cache cache{before.arrays, index, position};
      for (std::size_t i = 1; auto& [name, array] : cache.arrays) array = arrays[i++];
      return cache;
    };
    state = net.layers(stack.name, stack.count, state, [&](const Values& given, Value index) {
      Cache cache = holding(given, index);
      const auto earlier = by_window.find(attention.window);
      Cache* used = &cache;
      if (attention.shares_cache) used = earlier != by_window.end() ? &earlier->second : nullptr;
      Values next = {layer(net, given[0], stack.shape, in.for_layers, used)};
      for (const auto& [name, array] : cache.arrays) next.push_back(array);
      return next;
    });
    x = state[0];
    for (std::size_t i = 1; const auto& [name, array] : before.arrays)
      net.trace.outputs.push_back({state[i++].id, array.id});
    if (before.arrays.contains("keys"))
      by_window[attention.window] = holding(state, constant(net.trace, 0, s32));
  }
  return x;
}

// One step of a server. With continuous batching that is the largest chunk of prompts, on each
// replica; otherwise it is one new token of every request.
Value served(Net& net) {
  const Settings& settings = net.settings;
  const bool is_continuous = settings.step_tokens > 0;
  const std::int64_t ways = batch_ways(settings.mesh);
  const std::int64_t rows = is_continuous ? ways : round_up(settings.batch, ways);
  const Dims dims = {rows, is_continuous ? settings.step_tokens : 1};
  const Value position = parameter(net.trace, "batch['position']", {Role::inputs}, s32, {});
  const Embedded in =
      embedded(net, parameter(net.trace, "batch['tokens']", stated(Role::inputs, "bt"), s32, dims,
                              net.activation_spec("bt", dims)));
  Value x = has_compressed_pool(net.model, settings) ? through_pool(net, in, rows)
                                                     : through_caches(net, in, position, rows);
  x = norm(net, "final_norm", merged_streams(net, x));
  const trace::Setting scope = named_scope(net.trace, "logits");
  if (!is_continuous) return logits(net, x);
  const Value scores = logits(net, slice(x, 1, 0, std::min(settings.step_requests, x.dim(1))));
  return settings.backend == Backend::gpu ? sampled(net, scores) : scores;
}

}  // namespace

Value decoder(Net& net) {
  if (net.settings.task == Task::serve) return served(net);
  const Dims length = {net.settings.seq};
  const Value x = through_layers(net, embedded(net, net.input("tokens", s32, "bt", length)));
  const Value last = norm(net, "final_norm", x);
  const Output output = net.is_training() ? Output::loss : net.settings.output;
  if (output == Output::logits) return logits(net, last);
  if (output == Output::last_logits) return logits(net, slice(last, 1, last.dim(1) - 1, 1));
  const Value labels = net.input("labels", s32, "bt", length);
  const Value loss = language_loss(net, last, labels);
  return net.is_training() ? prediction_loss(net, x, labels, loss) : loss;
}

}  // namespace hbmfit::model
