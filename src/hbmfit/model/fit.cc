#include <numeric>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/frameworks/habits.h"
#include "hbmfit/hardware/vendor.h"
#include "hbmfit/model/compressed_pool.h"
#include "hbmfit/model/step.h"

// Whether a mesh and the blocks divide what they split.
namespace hbmfit {
namespace {

// Unrolled, more layers than this would take minutes to estimate.
constexpr std::int64_t most_unrolled_layers = 512;

std::optional<std::string> mesh_misfit(const Architecture& model, const Settings& s) {
  const Habits& habits = habits_of(s.framework);
  const Parallelism& mesh = s.mesh;
  const auto splits = [](std::string_view axis, std::int64_t ways, std::string what) {
    return fmt::format("{}={} does not divide {}", axis, ways, what);
  };
  if (model.family == Family::unknown) return std::nullopt;
  if (model.heads % mesh.tensor != 0)
    return splits("tensor", mesh.tensor, "the " + count_of(model.heads, "head"));
  const bool may_repeat = model::is_compressed(model) || habits.repeats_kv_heads ||
                          (habits.replicates_kv_heads && mesh.tensor % model.kv_heads == 0);
  if (model.kv_heads % mesh.tensor != 0 && !may_repeat)
    return splits("tensor", mesh.tensor, "the " + count_of(model.kv_heads, "key-value head"));
  if (mesh.expert > 1 && (model.experts == 0 || model.experts % mesh.expert != 0))
    return splits("expert", mesh.expert, "the " + count_of(model.experts, "expert"));
  if (s.seq % mesh.context != 0)
    return splits("context", mesh.context, fmt::format("the {} positions", s.seq));
  if (mesh.pipeline > model.layers)
    return fmt::format("pipeline={} has more stages than the {} layers", mesh.pipeline,
                       model.layers);
  if (const std::int64_t parts = pipeline_microbatches(s) * batch_ways(mesh);
      mesh.pipeline > 1 && s.task == Task::train) {
    if (model.layers % mesh.pipeline != 0)
      return splits("pipeline", mesh.pipeline, "the " + count_of(model.layers, "layer"));
    if (s.batch / s.grad_accum % parts != 0) {
      return fmt::format("{} in {} microbatches splits the batch {} ways, which does not divide {}",
                         to_string(mesh_of(mesh)), pipeline_microbatches(s), parts,
                         s.batch / s.grad_accum);
    }
  }
  if (habits.shards_largest_dimension) return std::nullopt;
  if (model.hidden % mesh.fsdp != 0)
    return splits("fsdp", mesh.fsdp, fmt::format("the hidden size, {}", model.hidden));
  if (const std::int64_t microbatch = s.batch / s.grad_accum;
      microbatch % batch_ways(mesh) != 0 && s.step_tokens == 0) {
    return fmt::format("{} splits the batch {} ways, which does not divide {} {}",
                       to_string(mesh_of(mesh)), batch_ways(mesh),
                       s.grad_accum > 1 ? "a microbatch of" : "a batch of", microbatch);
  }
  return std::nullopt;
}

// Another mesh of as many devices, with as little tensor parallelism as will do.
std::optional<Parallelism> fitting_mesh(const Architecture& model, Settings s) {
  const std::int64_t devices = device_count(s.mesh);
  const std::int64_t first = std::gcd(s.mesh.tensor, model.kv_heads);
  for (const std::int64_t least : {first, std::int64_t{1}}) {
    for (std::int64_t inner = least; inner <= devices; inner += least) {
      if (devices % inner != 0) continue;
      const std::int64_t tensor = std::gcd(inner, model.kv_heads);
      const std::int64_t rest = devices / inner;
      const std::int64_t fsdp = s.task == Task::train ? std::gcd(rest, model.hidden) : 1;
      s.mesh = {.data = rest / fsdp, .fsdp = fsdp, .tensor = tensor};
      (s.task == Task::train ? s.mesh.context : s.mesh.pipeline) = inner / tensor;
      if (!mesh_misfit(model, s)) return s.mesh;
    }
  }
  return std::nullopt;
}

std::optional<std::string> other_misfit(const Architecture& model, const Settings& s) {
  const auto near_divisor = [](std::int64_t whole, std::int64_t size) {
    while (whole % size != 0) --size;
    return size;
  };
  if (s.batch % s.grad_accum != 0) {
    return fmt::format("--grad-accum: {} does not divide the batch of {}; {} would", s.grad_accum,
                       s.batch, near_divisor(s.batch, s.grad_accum));
  }
  const std::int64_t queries = s.attention.queries;
  if (queries > 0 && queries < s.seq && s.seq % queries != 0) {
    return fmt::format("--attention: blocks of {} do not divide the {} positions; block={} would",
                       queries, s.seq, near_divisor(s.seq, queries));
  }
  const auto [kind, size] = s.loss_block;
  if (kind == LossBlock::Kind::positions && size < s.seq && s.seq % size != 0) {
    return fmt::format(
        "--loss-block: blocks of {} do not divide the {} positions; positions={} would", size,
        s.seq, near_divisor(s.seq, size));
  }
  if (s.framework == Framework::maxtext && pipeline_microbatches(s) > 1 &&
      s.remat.kind == Remat::Kind::none)
    return "--remat: MaxText refuses `none` in a pipeline; choose minimal";
  if (s.task == Task::serve && model.family != Family::decoder && model.family != Family::unknown)
    return fmt::format("--task: {} has no key-value cache to serve with; choose infer", model.name);
  if (model::has_compressed_pool(model, s) &&
      (s.backend == Backend::tpu || s.backend == Backend::cpu || is_trainium(s.device))) {
    return "--framework: vLLM's cache for compressed attention is modelled only on GPUs; "
           "`--framework jax --task serve` counts it as Transformers keeps it";
  }
  if (!s.scan && model.layers + model.decoder_layers > most_unrolled_layers)
    return fmt::format("{} has more layers than the {} that can be unrolled", model.name,
                       most_unrolled_layers);
  return std::nullopt;
}

}  // namespace

std::optional<std::string> misfit(const Architecture& model, const Settings& settings) {
  if (auto reason = other_misfit(model, settings)) return reason;
  return mesh_misfit(model, settings);
}

void check_fit(const Architecture& model, const Settings& settings) {
  if (const auto reason = other_misfit(model, settings)) throw Error(*reason);
  const auto reason = mesh_misfit(model, settings);
  if (!reason) return;
  std::vector<std::string> offers;
  if (const auto mesh = fitting_mesh(model, settings))
    offers.push_back("--mesh " + to_string(mesh_of(*mesh)));
  Settings larger = settings;
  larger.batch = round_up(settings.batch, batch_ways(settings.mesh) * settings.grad_accum *
                                              pipeline_microbatches(settings));
  if (!mesh_misfit(model, larger)) offers.push_back(fmt::format("--batch {}", larger.batch));
  throw Error(
      fmt::format("--mesh: {}{}", *reason,
                  offers.empty() ? "" : fmt::format("; {} would do", join_words(offers, "or"))));
}

}  // namespace hbmfit
