#include "hbmfit/frameworks/job.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/frameworks/choice.h"
#include "hbmfit/frameworks/habits.h"
#include "hbmfit/tensor/shape.h"

namespace hbmfit {
namespace {

constexpr std::array<std::string_view, 3> task_names = {"train", "infer", "serve"};
constexpr std::array<std::string_view, 6> optimizer_names = {"adam", "adamw", "adafactor",
                                                             "sgd",  "lion",  "muon"};
constexpr std::int64_t longest_seq = std::int64_t{1} << 24;
constexpr std::int64_t largest_batch = std::int64_t{1} << 26;

template <typename Enum, std::size_t count>
Enum parse_name(std::string_view what, std::string_view text,
                const std::array<std::string_view, count>& names) {
  const auto* const found = std::ranges::find(names, lower(trim(text)));
  if (found == names.end()) refuse_unknown(what, text, {names.begin(), names.end()});
  return static_cast<Enum>(found - names.begin());
}

// Frameworks' other names for an axis, and axes that memory cannot tell from one of ours.
std::string_view our_axis(std::string_view name) {
  constexpr auto others = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"dp", "data"},
      {"replica", "data"},
      {"zero1", "data"},
      {"fsdp_transpose", "fsdp"},
      {"ep", "expert"},
      {"cp", "context"},
      {"sequence", "context"},
      {"tp", "tensor"},
      {"model", "tensor"},
      {"tensor_sequence", "tensor"},
      {"tensor_transpose", "tensor"},
      {"autoregressive", "tensor"},
      {"pp", "pipeline"},
      {"stage", "pipeline"},
  });
  for (const auto& [other, ours] : others) {
    if (name == other) return ours;
  }
  return name;
}

// Multiplies `mesh` by one that must have so many devices.
void add_axes(Parallelism& mesh, std::string_view text, std::int64_t devices) {
  const Mesh given = parse_mesh(text, devices);
  // Sizes alone go as in hand-written JAX.
  constexpr std::array<std::string_view, 3> unnamed = {"data", "fsdp", "tensor"};
  if (given.names.empty() && given.sizes.size() > unnamed.size())
    throw Error("name the axes, as in fsdp=4,tensor=2");
  for (std::size_t i = 0; i < given.sizes.size(); ++i) {
    const std::string_view name =
        given.names.empty() ? unnamed.at(i + (given.sizes.size() < 3 ? 1 : 0)) : given.names[i];
    const auto* const axis = std::ranges::find(mesh_axes, our_axis(name), &MeshAxis::name);
    if (axis == mesh_axes.end())
      refuse_unknown("axis", name,
                     {"data", "fsdp", "tensor", "context", "expert", "pipeline", "zero1"});
    mesh.*axis->size = checked_multiply(mesh.*axis->size, given.sizes[i]);
  }
  if (const std::int64_t count = product(given.sizes); count != devices) {
    Mesh other = given;
    std::int64_t left = devices;
    for (std::size_t i = other.sizes.size(); i-- > 0;)
      left /= other.sizes[i] = i == 0 ? left : std::gcd(left, other.sizes[i]);
    throw Error(fmt::format("{} takes {}, but there {} {}; {} would do", to_string(given),
                            count_of(count, "device"), devices == 1 ? "is" : "are", devices,
                            to_string(other)));
  }
}

std::vector<std::string> activations_in(std::string_view text, std::vector<std::string> names) {
  std::vector<std::string> chosen;
  for (const std::string_view part : split(text, ',')) {
    const std::string name = lower(trim(part));
    if (std::ranges::count(names, name) == 0) refuse_unknown("name", name, names);
    if (name != "none" && std::ranges::count(chosen, name) == 0) chosen.push_back(name);
  }
  return chosen;
}

// The framework's own policy, or another's, or a list of what to keep.
Remat parse_remat(std::string_view text, const Habits& habits) {
  std::string name = lower(trim(text));
  if (name == "minimal_flash") name = "minimal_with_context";
  if (name == "true" || name == "false") name = name == "true" ? "full" : "none";
  if (name == "dots" && &habits == &habits_of(Framework::maxtext)) name = "minimal";
  if (name == "custom") return {name};
  std::vector<std::string> names;
  for (const Habits* owner : {&habits, &habits_of(Framework::jax), &habits_of(Framework::maxtext),
                              &habits_of(Framework::levanter)}) {
    for (const Remat& policy : owner->policies) {
      if (policy.name == name) return policy;
      if (owner == &habits && std::ranges::count(names, policy.name) == 0)
        names.push_back(policy.name);
    }
  }
  if (!contains(name, ",") && std::ranges::count(activation_names(), name) == 0)
    refuse_unknown("policy", text, names);
  return {"custom", Remat::Kind::names, activations_in(name, activation_names())};
}

Attention parse_attention(std::string_view text) {
  const std::string name = lower(trim(text));
  if (name == "dense") return {Attention::Kind::dense};
  if (name == "flash" || name == "splash") return {Attention::Kind::flash};
  if (!name.starts_with("block=")) refuse_unknown("kind", text, {"dense", "flash", "block=N"});
  return {Attention::Kind::blocks, parse_whole(name.substr(6))};
}

LossBlock parse_loss_block(std::string_view text, std::int64_t seq) {
  const std::string name = lower(trim(text));
  const auto size = [&] { return parse_whole(name.substr(name.find('=') + 1)); };
  if (name == "none") return {};
  if (name.starts_with("positions=")) return {LossBlock::Kind::positions, size()};
  if (name.starts_with("vocab=")) return {LossBlock::Kind::vocab, size()};
  if (!name.starts_with("tiles=")) refuse_unknown("kind", text, {"positions=N", "vocab=N", "none"});
  // Tiles cut across examples, so take the next number of positions that leaves no remainder.
  std::int64_t positions = ceil_divide(seq, size());
  while (seq % positions != 0) ++positions;
  return {LossBlock::Kind::positions, positions};
}

// A capacity factor, or the name of another kind.
Routing parse_routing(std::string_view text) {
  if (text == "ragged") return {Routing::Kind::ragged};
  if (text == "all") return {Routing::Kind::all};
  return {Routing::Kind::capacity, parse_positive(text)};
}

// The least that the framework takes, of those that are large enough.
std::int64_t parse_rank(std::string_view text, const Habits& habits) {
  constexpr std::int64_t largest_rank = 4096;
  const std::vector<std::int64_t>& ranks = habits.lora_ranks;
  const std::int64_t rank = parse_whole(text, ranks.empty() ? largest_rank : ranks.back());
  return ranks.empty() ? rank : *std::ranges::lower_bound(ranks, rank);
}

class Reader {
 public:
  explicit Reader(const Choices& choices) : choices_(choices) {}

  bool has(std::string_view key) const { return choices_.contains(key); }

  // Does nothing if there is no such choice.
  void read(std::string_view key, const std::function<void(std::string_view)>& use) const {
    const auto found = choices_.find(key);
    if (found == choices_.end()) return;
    try {
      use(found->second);
    } catch (const Error& error) {
      const std::string_view option = key.ends_with("mesh") ? "mesh"
                                      : key == "own-slices" ? "slices"
                                                            : key;
      throw Error(fmt::format("--{}: {}", option, error.what()));
    }
  }

  void count(std::string_view key, std::int64_t& place, std::int64_t most) const {
    read(key, [&](std::string_view text) { place = parse_whole(text, most); });
  }

  ElementType dtype(std::string_view key, ElementType otherwise, bool must_be_wide) const {
    read(key, [&](std::string_view text) {
      otherwise = parse_dtype(text);
      if (must_be_wide && otherwise.bits <= 8)
        throw Error(fmt::format("{} is too narrow; choose f32, bf16 or f16", otherwise.name));
    });
    return otherwise;
  }

 private:
  const Choices& choices_;
};

const Habits& read_framework_and_task(const Reader& given, Settings& s) {
  given.read("framework", [&](std::string_view text) { s.framework = parse_framework(text); });
  const Habits& habits = habits_of(s);
  s.task = habits.tasks.front();
  given.read("task", [&](std::string_view text) {
    s.task = parse_name<Task>("task", text, task_names);
    if (s.framework == Framework::vllm && s.task == Task::infer) s.task = Task::serve;
    if (std::ranges::count(habits.tasks, s.task) == 0)
      throw Error(fmt::format("{} does not {}", name_of(s.framework), to_string(s.task)));
  });
  return habits;
}

// By a file's keys, by a setting that only those releases have, or else by the job's JAX.
bool is_earlier_release(const Reader& given, const Circumstances& around) {
  Framework framework = Framework::jax;
  given.read("framework", [&](std::string_view text) { framework = parse_framework(text); });
  const Habits& newest = habits_of(framework);
  if (newest.earlier == nullptr) return false;
  bool is_earlier = around.jax && *around.jax < newest.renamed_by_jax;
  given.read("loss-block", [&](std::string_view text) {
    is_earlier = is_earlier || contains(lower(text), "vocab=");
  });
  given.read("earlier-release", [&](std::string_view text) { is_earlier = parse_flag(text); });
  return is_earlier;
}

// JAX takes the GPUs of a host for a slice, or those of a rack where NVLink joins the whole rack.
std::int64_t gpus_in_slice(const Device& device) {
  constexpr std::int64_t used_of_rack = 64;
  return device.kind.starts_with("gb") ? used_of_rack : device.host_devices;
}

void read_mesh(const Reader& reader, const Circumstances& around, Settings& s) {
  if (habits_of(s).takes_hosts_for_slices && s.backend == Backend::gpu && s.device != nullptr) {
    s.slice_devices = gpus_in_slice(*s.device);
    reader.read("own-slices", [&](std::string_view text) {
      const std::int64_t count = std::min(parse_whole(text), around.devices);
      if (around.devices % count != 0)
        throw Error(fmt::format("{} does not divide the {} GPUs", count, around.devices));
      s.slice_devices = around.devices / count;
    });
  }
  const std::int64_t slices = slices_among(around.devices, s);
  const auto add = [&](std::string_view key, std::int64_t devices, std::string_view what) {
    reader.read(key, [&](std::string_view text) {
      try {
        add_axes(s.mesh, text, devices);
      } catch (const Error& error) {
        if (slices == s.slices || what.empty()) throw;
        throw Error(fmt::format("{} takes each {} GPUs for a slice, and {}, {}",
                                name_of(s.framework), s.slice_devices, what, error.what()));
      }
      s.asks_zero1 = s.asks_zero1 || contains(text, "zero1");
    });
  };
  s.asks_zero1 = reader.has("zero1");
  add("mesh", around.devices, "");
  add("ici-mesh", around.devices / slices, "within one");
  add("dcn-mesh", slices, "across them");
  reader.count("pipeline-microbatches", s.pipeline_microbatches, largest_batch);
}

void read_batch(const Reader& reader, Settings& s) {
  const std::int64_t devices = device_count(s.mesh);
  reader.count("grad-accum", s.grad_accum, largest_batch);
  s.batch = checked_multiply(batch_ways(s.mesh) * pipeline_microbatches(s), s.grad_accum);
  reader.read("per-device-batch", [&](std::string_view text) {
    const double batch = parse_positive(text) * static_cast<double>(devices);
    if (batch > largest_batch || batch < 0.5 || std::abs(batch - std::round(batch)) > 1e-3) {
      throw Error(fmt::format("{} on {} is not a whole batch of at most {}", text,
                              count_of(devices, "device"), largest_batch));
    }
    s.batch = std::llround(batch);
  });
  reader.count("batch", s.batch, largest_batch);
  reader.read("microbatch", [&](std::string_view text) {
    s.grad_accum = ceil_divide(s.batch, parse_whole(text) * batch_ways(s.mesh));
  });
}

void read_dtypes(const Reader& reader, const Circumstances& around, Settings& s) {
  s.param_dtype = reader.dtype("param-dtype", around.stored_dtype, false);
  const ElementType wide = is_quantised(s) ? parse_dtype("bf16") : s.param_dtype;
  s.compute_dtype = reader.dtype("compute-dtype", wide, true);
  s.grad_dtype = reader.dtype("grad-dtype", is_quantised(s) ? ElementType{} : wide, true);
  s.mu_dtype = reader.dtype("mu-dtype", is_quantised(s) ? ElementType{} : wide, false);
  s.kv_dtype = reader.dtype("kv-dtype", s.compute_dtype, false);
}

void refuse_contradictions(const Settings& s) {
  if (s.task == Task::train && is_quantised(s) && s.lora == 0) {
    throw Error(
        fmt::format("--param-dtype: {} weights cannot be trained; add --lora RANK, or "
                    "--task infer",
                    s.param_dtype.name));
  }
  if (s.task != Task::train && s.grad_accum > 1)
    throw Error("--grad-accum: only --task train has gradients");
  if (!s.offload.empty() && s.remat.kind == Remat::Kind::none)
    throw Error("--offload: only checkpointed layers offload activations; add --remat full");
}

void warn_of_lacks(const Settings& s, const Habits& habits, const Reader& given,
                   std::vector<std::string>& warnings) {
  const auto unless = [&](bool has_it, std::string_view what) {
    if (has_it) return;
    warnings.push_back(fmt::format("{} has no setting for {}, so that takes code of your own.",
                                   name_of(s.framework), what));
  };
  const auto lists = [](const auto& list, const auto& item) {
    return std::ranges::count(list, item) > 0;
  };
  for (const MeshAxis& axis : mesh_axes)
    unless(s.mesh.*axis.size == 1 || lists(habits.axes, axis.name),
           fmt::format("a {} axis", axis.name));
  unless(lists(habits.attentions, s.attention.kind), "--attention " + to_string(s.attention));
  unless(s.donate || habits.may_keep_arguments, "--no-donate");
  if (s.task != Task::train) return;
  unless(lists(habits.optimizers, s.optimizer), to_string(s.optimizer));
  unless(!s.asks_zero1 || habits.has_zero1, "ZeRO-1");
  if (s.asks_zero1 && s.mesh.data > 1 && !shards_optimizer(s)) {
    warnings.push_back(
        fmt::format("{} refuses ZeRO-1 beside FSDP, so it is left out.", name_of(s.framework)));
  }
  if (given.has("mu-dtype") && !has_first_moment(s.optimizer)) {
    warnings.push_back(fmt::format("{} keeps no first moment, so --mu-dtype changes nothing.",
                                   to_string(s.optimizer)));
  }
  unless(
      lists(habits.policies, s.remat) || (s.remat.name == "custom" && habits.offloads.size() > 1),
      "--remat " + s.remat.name);
  for (const std::string& name : s.offload)
    unless(lists(habits.offloads, name), "offloading " + name);
  unless(!s.offloads_optimizer || lists(habits.offloads, "optimizer"), "offloading the optimizer");
  unless(
      s.loss_block.size == 0 || s.loss_block.kind == habits.loss_block || habits.may_keep_arguments,
      "--loss-block " + to_string(s.loss_block));
  unless(!given.has("mu-dtype") || s.mu_dtype == s.param_dtype || habits.has_mu_dtype,
         "--mu-dtype");
  unless(!given.has("grad-dtype") || s.grad_dtype == s.param_dtype || habits.has_grad_dtype,
         "--grad-dtype");
}

}  // namespace

std::string_view to_string(Task task) { return task_names.at(static_cast<std::size_t>(task)); }

std::string_view to_string(Optimizer optimizer) {
  return optimizer_names.at(static_cast<std::size_t>(optimizer));
}

std::string to_string(const Attention& attention) {
  if (attention.kind == Attention::Kind::blocks) return fmt::format("block={}", attention.queries);
  return attention.kind == Attention::Kind::flash ? "flash" : "dense";
}

std::string to_string(const LossBlock& block) {
  if (block.kind == LossBlock::Kind::none) return "none";
  return fmt::format("{}={}", block.kind == LossBlock::Kind::vocab ? "vocab" : "positions",
                     block.size);
}

std::int64_t device_count(const Parallelism& mesh) { return product(mesh_of(mesh).sizes); }

bool shards_optimizer(const Settings& s) {
  const Habits& habits = habits_of(s);
  const bool is_refused = s.mesh.fsdp > 1 && habits.has_zero1 && !habits.has_zero1_beside_fsdp;
  return s.asks_zero1 && s.task == Task::train && s.mesh.data > 1 && !is_refused;
}

std::int64_t pipeline_microbatches(const Settings& s) {
  if (s.task != Task::train || s.mesh.pipeline == 1) return 1;
  return s.pipeline_microbatches > 0 ? s.pipeline_microbatches : s.mesh.pipeline;
}

Mesh mesh_of(const Parallelism& mesh) {
  Mesh result;
  for (const MeshAxis& axis : mesh_axes) {
    if (mesh.*axis.size == 1) continue;
    result.sizes.push_back(mesh.*axis.size);
    result.names.emplace_back(axis.name);
  }
  return result.sizes.empty() ? Mesh{{1}, {"data"}} : result;
}

void override_with(Choices& choices, const Choices& stronger) {
  constexpr auto replaces = std::to_array<std::pair<const char*, const char*>>({
      {"mesh", "ici-mesh"},
      {"mesh", "dcn-mesh"},
      {"batch", "per-device-batch"},
      {"per-device-batch", "batch"},
      {"grad-accum", "microbatch"},
  });
  for (const auto& [key, replaced] : replaces) {
    if (stronger.contains(key)) choices.erase(replaced);
  }
  for (const auto& [key, text] : stronger) choices[key] = text;
}

bool keeps_published_type(const Choices& choices) {
  Settings s;
  const Habits& habits = read_framework_and_task(Reader(choices), s);
  const Choices defaults = habits.defaults(s.task, {.stored_dtype = parse_dtype("bf16")});
  return !choices.contains("param-dtype") && !defaults.contains("param-dtype");
}

Settings settings_from(const Choices& choices, const Circumstances& circumstances,
                       std::vector<std::string>& warnings) {
  const Reader given(choices);
  Settings s{.is_earlier_release = is_earlier_release(given, circumstances),
             .backend = circumstances.backend,
             .device = circumstances.device,
             .slices = circumstances.slices};
  const Habits& habits = read_framework_and_task(given, s);
  if (given.has("batch") && given.has("per-device-batch"))
    throw Error("give --batch or --per-device-batch, not both");

  Choices all = habits.defaults(s.task, circumstances);
  if (circumstances.usual_seq > 0) all["seq"] = std::to_string(circumstances.usual_seq);
  override_with(all, choices);
  const Reader reader(all);
  read_mesh(reader, circumstances, s);
  reader.count("seq", s.seq, longest_seq);
  reader.read("lora", [&](std::string_view text) { s.lora = parse_rank(text, habits); });
  reader.read("routing", [&](std::string_view text) { s.routing = parse_routing(text); });
  s.whole_axes = habits.whole_axes;
  reader.read("whole-axes", [&](std::string_view text) { s.whole_axes = text; });
  reader.read("stated", [&](std::string_view text) {
    for (const std::string_view key : split(text, ',')) s.stated.emplace_back(key);
  });
  reader.count("step-tokens", s.step_tokens, longest_seq);
  reader.count("step-requests", s.step_requests, longest_seq);
  reader.count("stated-seq", s.stated_seq, longest_seq);
  reader.count("prefill", s.prefill, longest_seq);
  reader.read("eval-batch", [&](std::string_view text) { s.eval_batch = parse_positive(text); });
  s.restores_beside_fresh_state = reader.has("restore-beside");
  read_batch(reader, s);
  read_dtypes(reader, circumstances, s);
  reader.read("optimizer", [&](std::string_view text) {
    s.optimizer =
        parse_name<Optimizer>("optimizer", text == "adam_pax" ? "adamw" : text, optimizer_names);
  });
  reader.read("remat", [&](std::string_view text) { s.remat = parse_remat(text, habits); });
  reader.read("offload", [&](std::string_view text) {
    std::vector<std::string> names = activation_names();
    names.insert(names.end(), {"optimizer", "none"});
    s.offload = activations_in(text, std::move(names));
    s.offloads_optimizer = std::erase(s.offload, "optimizer") > 0;
  });
  reader.read("attention", [&](std::string_view text) { s.attention = parse_attention(text); });
  reader.read("loss-block",
              [&](std::string_view text) { s.loss_block = parse_loss_block(text, s.seq); });
  reader.read("scan", [&](std::string_view text) { s.scan = parse_flag(text); });
  reader.read("donate", [&](std::string_view text) { s.donate = parse_flag(text); });
  refuse_contradictions(s);
  warn_of_lacks(s, habits, given, warnings);
  return s;
}

std::vector<std::string> arguments_for(const Settings& s) {
  std::vector<std::string> words;
  const auto add = [&](std::string_view option, const auto& value) {
    words.insert(words.end(), {fmt::format("--{}", option), fmt::format("{}", value)});
  };
  add("framework", to_string(s.framework));
  if (s.task != Task::train) add("task", to_string(s.task));
  Mesh mesh = mesh_of(s.mesh);
  if (shards_optimizer(s)) std::ranges::replace(mesh.names, std::string("data"), "zero1");
  add("mesh", to_string(mesh));
  add("batch", s.batch);
  add("seq", s.seq);
  if (s.lora > 0) add("lora", s.lora);
  add("param-dtype", s.param_dtype.name);
  add("compute-dtype", s.compute_dtype.name);
  if (s.task == Task::serve) add("kv-dtype", s.kv_dtype.name);
  add("attention", to_string(s.attention));
  if (s.task == Task::train) {
    add("grad-accum", s.grad_accum);
    add("optimizer", to_string(s.optimizer));
    if (s.grad_dtype != s.param_dtype) add("grad-dtype", s.grad_dtype.name);
    if (s.mu_dtype != s.param_dtype && has_first_moment(s.optimizer))
      add("mu-dtype", s.mu_dtype.name);
    const bool is_list = s.remat.name == "custom" && !s.remat.saved.empty();
    add("remat", is_list ? join(s.remat.saved, ",") : s.remat.name);
    std::vector<std::string> offload = s.offload;
    if (s.offloads_optimizer) offload.emplace_back("optimizer");
    add("offload", offload.empty() ? "none" : join(offload, ","));
    add("loss-block", to_string(s.loss_block));
  }
  if (!s.scan) words.emplace_back("--no-scan");
  if (!s.donate) words.emplace_back("--no-donate");
  return words;
}

}  // namespace hbmfit
