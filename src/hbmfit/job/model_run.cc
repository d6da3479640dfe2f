#include "hbmfit/job/model_run.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "hbmfit/base/argument.h"
#include "hbmfit/frameworks/habits.h"
#include "hbmfit/hardware/vendor.h"
#include "hbmfit/job/job.h"

namespace hbmfit {
namespace {

Choices choices_in(const JobOptions& options) {
  Choices choices;
  for (const auto& [key, text] : std::initializer_list<std::pair<const char*, JobOptions::Text>>{
           {"framework", options.framework},
           {"mesh", options.mesh},
           {"batch", options.batch},
           {"per-device-batch", options.per_device_batch},
           {"grad-accum", options.grad_accum},
           {"task", options.task},
           {"lora", options.lora},
           {"seq", options.seq},
           {"param-dtype", options.param_dtype},
           {"compute-dtype", options.compute_dtype},
           {"grad-dtype", options.grad_dtype},
           {"mu-dtype", options.mu_dtype},
           {"kv-dtype", options.kv_dtype},
           {"optimizer", options.optimizer},
           {"remat", options.remat},
           {"offload", options.offload},
           {"attention", options.attention},
           {"loss-block", options.loss_block}}) {
    if (text) choices[key] = *text;
  }
  if (options.no_scan) choices["scan"] = "false";
  if (options.no_donate) choices["donate"] = "false";
  return choices;
}

Resident parse_resident(std::string_view text, std::vector<Omission>& omissions) {
  const std::size_t equals = text.find('=');
  const std::string what(trim(text.substr(equals + 1)));
  Resident resident{printable(text.substr(0, equals))};
  if (const auto size = parse_size(what)) {
    resident.bytes = size->bytes;
  } else {
    ModelConfig config = read_model({what}).config;
    if (!has_size(config.model)) throw Error(config.omissions.front().what + " Give its size");
    // Only its weights are counted, and those of an unknown architecture are known.
    if (config.model.family != Family::unknown)
      omissions.insert(omissions.end(), config.omissions.begin(), config.omissions.end());
    resident.model = std::move(config.model);
  }
  return resident;
}

// A frozen copy in the job's own type, sharded as far as its shape allows.
Bytes bytes_of(const Resident& resident, Settings settings) {
  if (resident.model.name.empty()) return resident.bytes;
  settings.task = Task::infer;
  settings.scan = true;
  settings.lora = 0;
  settings.grad_accum = 1;
  settings.batch = batch_ways(settings.mesh);
  settings.attention = {};
  settings.seq = 1;
  if (resident.model.experts % settings.mesh.expert != 0)
    settings.mesh.fsdp *= std::exchange(settings.mesh.expert, 1);
  return sizes_of(resident.model, settings).weights;
}

// vLLM counts what NCCL and the driver take against its share. These are the figures that llm-d's
// benchmark notes measured on H100s, for one GPU and for two.
Bytes outside_allocator(const Settings& settings) {
  if (settings.framework != Framework::vllm || settings.backend != Backend::gpu ||
      is_trainium(settings.device))
    return {};
  return scale(gib(1), device_count(settings.mesh) == 1 ? 0.13 : 0.55);
}

// It also sets aside what its CUDA graphs take, which it measures. Public logs have from 0.1 to
// 4.3 GiB, and three in four are within this.
constexpr Bytes for_cuda_graphs = gib(1);

// Of a few seconds of video at a modest resolution.
constexpr std::int64_t usual_video_tokens = 21600;

Circumstances circumstances_of(const Architecture& model, const Target& target,
                               const JobOptions& options) {
  const bool is_fixed = model.family == Family::encoder || model.positions > 0;
  return {target.hardware.device,
          target.hardware.backend,
          *devices_across(target.hardware, target.slices),
          target.slices,
          model.family == Family::diffusion         ? usual_video_tokens
          : model.family == Family::encoder_decoder ? 512
          : is_fixed ? std::min<std::int64_t>(model.longest_seq, 2048)
                     : 0,
          model.longest_seq,
          model.stored_dtype,
          jax_release_of(options)};
}

}  // namespace

ModelRun model_run(const std::vector<std::string>& job, const JobOptions& options) {
  ModelRun run{read_model(job), options};
  for (const auto& [option, is_given] : {std::pair{"--batch-axis", options.batch_axis.has_value()},
                                         {"--module", options.module.has_value()},
                                         {"--verify", options.verify},
                                         {"--donate", !options.donate.empty()},
                                         {"--shard", !options.shard.empty()}}) {
    if (is_given) throw Error(fmt::format("{} is for a lowered program, not a model", option));
  }
  run.overrides.assign(job.begin() + 1, job.end());
  run.choices = run.source.config.choices;
  run.given = run.source.overridden;
  override_with(run.choices, choices_in(options));
  override_with(run.given, choices_in(options));
  if (!options.hardware && run.choices.contains("on")) run.options.hardware = run.choices["on"];
  // A count of GPUs is that of all hosts, which the framework then divides.
  const auto counts_gpus = [&] {
    return options.hardware && parse_slice(*options.hardware).backend == Backend::gpu;
  };
  if (!options.slices && run.choices.contains("own-slices") && !counts_gpus())
    run.options.slices = run.choices["own-slices"];
  if (run.choices.contains("framework"))
    run.framework = read_argument("--framework", run.choices["framework"], parse_framework);
  run.options.framework = to_string(run.framework);
  habits_of(run.framework);  // refuses those whose models we do not build
  ModelConfig& config = run.source.config;
  if (config.unknown_storage && keeps_published_type(run.choices))
    forget_architecture(config, *config.unknown_storage);
  for (const std::string& text : options.resident) {
    run.residents.push_back(read_argument("--resident", text, [&](std::string_view given) {
      return parse_resident(given, config.omissions);
    }));
  }
  return run;
}

PlacedRun placed(const ModelRun& run, const std::optional<Slice>& slice) {
  const ModelConfig& config = run.source.config;
  PlacedRun result{{config.model, target_of(run.options, run.framework, slice)}};
  Target& target = result.job.target;
  if (!target.hardware.devices) {
    const auto mesh = run.choices.find("mesh");
    const std::int64_t devices =
        mesh == run.choices.end()
            ? 1
            : product(read_argument("--mesh", mesh->second, [](std::string_view text) {
                        return parse_mesh(text);
                      }).sizes);
    target.hardware.devices = ceil_divide(devices, target.slices);
  }
  result.warnings = config.warnings;
  result.settings = settings_from(run.choices, circumstances_of(config.model, target, run.options),
                                  result.warnings);
  if (run.options.host_memory) {
    result.job.host_memory = host_memory_of(run.options);
    result.job.is_host_memory_given = true;
  } else if (target.hardware.device != nullptr) {
    result.job.host_memory = target.hardware.device->host_memory;
  }

  for (const Resident& resident : run.residents)
    result.resident.emplace_back(resident.name, bytes_of(resident, result.settings));
  if (const Bytes outside = outside_allocator(result.settings); outside > Bytes{}) {
    result.resident.emplace_back("memory outside PyTorch", outside);
    result.resident.emplace_back("CUDA graphs", for_cuda_graphs);
  }
  for (const auto& [name, bytes] : result.resident) {
    if (target.capacity) target.capacity = std::max(*target.capacity - bytes, Bytes{1});
  }
  result.job.doubts = static_cast<int>(
      std::ranges::count(config.omissions, Omission::Kind::unknown_key, &Omission::kind));
  if (config.model.longest_seq > 0 && result.settings.seq > config.model.longest_seq) {
    result.warnings.push_back(fmt::format("The model was made for {} positions, not {}.",
                                          config.model.longest_seq, result.settings.seq));
  }
  return result;
}

std::vector<std::string> arguments_for(const ModelRun& run, const Slice& slice,
                                       const Settings& settings) {
  JobOptions options = run.options;
  options.framework.reset();  // which is among the settings
  std::vector<std::string> words = hardware_arguments(options, slice);
  for (const std::string& text : options.resident) words.insert(words.end(), {"--resident", text});
  const std::vector<std::string> own = arguments_for(settings);
  words.insert(words.begin(), run.overrides.begin(), run.overrides.end());
  words.insert(words.end(), own.begin(), own.end());
  return words;
}

}  // namespace hbmfit
