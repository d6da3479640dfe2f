#include "hbmfit/job/logged_server.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "hbmfit/base/decimal.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/evidence/workload.h"
#include "hbmfit/job/model_run.h"
#include "hbmfit/read/config/catalogue.h"

namespace hbmfit {
namespace {

constexpr double highest_share = 0.97;           // the driver and the libraries need the rest
constexpr std::int64_t shortest_context = 2048;  // that is worth serving
constexpr std::int64_t most_tensor_ways = 16;

// What a server printed, under the names that data/libraries.json gives its keys.
class ServerLog {
 public:
  ServerLog(const Server& server, LoggedSettings settings)
      : server_(server), settings_(std::move(settings)) {}

  const Server& server() const { return server_; }

  std::string text(const std::string& name) const {
    const auto found = settings_.find("server." + name);
    return found == settings_.end() ? "" : found->second;
  }

  std::optional<double> number(const std::string& name) const {
    constexpr double largest = 1e8;
    const auto value = parse_decimal(text(name));
    return value && std::abs(*value) < largest ? value : std::nullopt;
  }

  std::int64_t count(const std::string& name, std::int64_t otherwise) const {
    return number(name) >= 1 ? static_cast<std::int64_t>(number(name).value_or(0)) : otherwise;
  }

  std::optional<Bytes> size(const std::string& name) const {
    const auto gibibytes = number(name);
    return gibibytes ? std::optional(scale(gib(1), *gibibytes)) : std::nullopt;
  }

  // Of the device, which the weights and the cache fill.
  std::optional<double> share() const {
    const auto own = number("share");
    return own >= 0.01 && own <= 1 ? own : std::nullopt;
  }

  template <typename Value>
  std::string flag(const std::string& name, const Value& value) const {
    return fmt::format("`{} {}`", server_.flags.at(name), value);
  }

 private:
  const Server& server_;
  LoggedSettings settings_;
};

// The settings that decide a server's memory.
struct Serving {
  std::string model;  // the catalogue's name
  std::int64_t context = 0;
  std::int64_t tensor = 1;
  std::int64_t pipeline = 1;
  JobOptions::Text weight_type{};  // nothing: as it was published
  JobOptions::Text cache_type{};
};

// Of one device.
struct ServerFootprint {
  Bytes weights;
  Bytes fixed;       // all that counts against the server's share, but for the cache
  double token = 0;  // bytes of cache
};

// A repository, a folder, or a snapshot in Hugging Face's cache. A quantised copy has a suffix.
const KnownModel* model_served(std::string name) {
  name = name.substr(0, name.find("/snapshots/"));
  while (name.ends_with('/')) name.pop_back();
  if (const std::size_t at = name.rfind("--"); at != std::string::npos) name.erase(0, at + 2);
  name = lower(file_name(name));
  for (const std::string_view suffix :
       {"-awq", "-gptq", "-fp8", "-int4", "-int8", "-bnb", "-w4a16", "-w8a8", "-quantized"})
    name = name.substr(0, name.find(suffix));
  return find_model(name);
}

// Some methods have one width, and for the others only the checkpoint's name may tell.
JobOptions::Text weight_type_in(const ServerLog& log) {
  const std::string method = lower(log.text("quantization"));
  const std::string words = method + ' ' + lower(file_name(log.text("model")));
  if (method == "mxfp4") return std::nullopt;  // gpt-oss, whose catalogue entry has it
  if (contains_any(words, {"fp8", "int8", "w8a", "8bit"})) return "fp8";
  if (contains_any(words, {"awq", "gptq", "bitsandbytes", "int4", "w4a", "fp4", "4bit"}))
    return "s4";
  if (!method.empty())
    throw Error(fmt::format("the width of {} weights is unknown", printable(method)));
  return contains(log.text("dtype"), "float32") ? JobOptions::Text("f32") : std::nullopt;
}

class ServerSizer {
 public:
  ServerSizer(const ServerLog& log, const Report& report) : log_(log), report_(report) {
    const KnownModel* const model = model_served(log.text("model"));
    if (model == nullptr) throw Error("its model is not built in; give its config.json");
    now_ = {model->name,
            log.count("context", stated_count(failure(), Detail::tokens_needed).value_or(0)),
            log.count("tensor", 1),
            log.count("pipeline", 1),
            weight_type_in(log),
            contains(log.text("cache_type"), "fp8") ? JobOptions::Text("fp8") : std::nullopt};
    if (now_.context == 0) now_.context = read_model({model->name}).config.model.longest_seq;
    footprint_ = footprint_of(now_);
    const auto loaded = log.size("weights");
    if (loaded && std::abs(ratio(*loaded, footprint_.weights) - 1) > 0.2) {
      throw Error(fmt::format("{}'s weights would take {}, where the log shows {}", model->name,
                              to_string(footprint_.weights), to_string(*loaded)));
    }
    budget_ = budget();
  }

  std::string summary() const {
    return fmt::format(
        "Fixes are sized for {} on {}, as the log's settings have it. On each, the weights take "
        "about {}, and the cache {} for {} tokens{}.",
        now_.model, count_of(now_.tensor * now_.pipeline, "device"), to_string(footprint_.weights),
        to_string(cache_of(footprint_, now_.context)), now_.context,
        budget_ ? fmt::format(", of about {} that the server may use", to_string(*budget_)) : "");
  }

  // Whether the estimate explains a failure to start.
  bool falls_short() const { return budget_ && need_of(footprint_) > *budget_; }

  // Each lets the server start, with no other change than one that it names. Cheapest first.
  std::vector<Fix> fixes() const {
    std::vector<Fix> all;
    if (auto fix = shorter_context()) all.push_back(std::move(*fix));
    if (auto fix = larger_share()) all.push_back(std::move(*fix));
    for (Serving wider = now_; (wider.tensor *= 2) <= most_tensor_ways;) {
      const Change change{Action::more_devices, wider.tensor / now_.tensor};
      if (add_if_enough(change, wider, log_.flag("tensor", wider.tensor), all)) break;
    }
    Serving narrow = now_;
    narrow.cache_type = "fp8";
    if (!now_.cache_type && !is_loading())
      add_if_enough({Action::cache_8bit}, narrow, log_.flag("cache_type", "fp8_e5m2"), all);
    narrow = now_;
    narrow.weight_type = "fp8";
    if (!add_if_enough({Action::quantise}, narrow, log_.flag("quantization", "fp8"), all)) {
      narrow.weight_type = "s4";
      add_if_enough({Action::library_setting, 1, "Quantise the weights to 4 bits"}, narrow,
                    "Serve an AWQ or GPTQ checkpoint.", all);
    }
    return all;
  }

 private:
  const Failure& failure() const { return report_.evidence.failure; }
  bool is_loading() const { return report_.stage == Stage::restore; }
  double share() const { return log_.share().value_or(log_.server().usual_share); }

  static Bytes cache_of(const ServerFootprint& footprint, std::int64_t tokens) {
    return scale(Bytes{tokens}, footprint.token);
  }

  // vLLM starts only if a request of full length fits.
  std::int64_t tokens_needed() const {
    return log_.server().holds_full_context ? now_.context
                                            : std::min(now_.context, shortest_context);
  }

  Bytes need_of(const ServerFootprint& footprint) const {
    return footprint.fixed + cache_of(footprint, tokens_needed());
  }

  // In whole pages of any server's cache, and a little under what the estimate allows.
  std::int64_t longest_context(const ServerFootprint& footprint) const {
    constexpr std::int64_t page = 256;
    const double tokens = static_cast<double>((budget_.value() - footprint.fixed).count) /
                          std::max(footprint.token, 1.0);
    return static_cast<std::int64_t>(0.95 * tokens) / page * page;
  }

  ServerFootprint footprint_of(const Serving& serving) const {
    JobOptions options;
    options.framework = "vllm";
    options.mesh = fmt::format("pipeline={},tensor={}", serving.pipeline, serving.tensor);
    options.seq = std::to_string(serving.context);
    options.param_dtype = serving.weight_type;
    options.kv_dtype = serving.cache_type;
    Slice slice = report_.hardware;
    slice.devices = serving.pipeline * serving.tensor;
    if (slice.backend == Backend::unknown) slice.backend = Backend::gpu;
    const PlacedRun here = placed(model_run({serving.model}, options), slice);
    check_fit(here.job.model, here.settings);
    const Trial trial = try_out(here.job, here.settings);
    return {trial.sizes.weights,
            log_.server().counts_trial_run ? trial.totals.total - trial.sizes.cache
                                           : trial.sizes.weights,
            ratio(trial.sizes.cache, Bytes{serving.context})};
  }

  std::optional<Bytes> device_size() const {
    if (failure().symptom == Symptom::request_refused && stated(failure(), Quantity::capacity))
      return stated(failure(), Quantity::capacity);
    if (report_.hardware.device != nullptr) return report_.hardware.device->usable;
    return log_.size("device");
  }

  // What the server says was left for its cache is exact, and corrects the estimate of the rest.
  std::optional<Bytes> budget() const {
    const auto capacity = stated(failure(), Quantity::capacity);
    if (failure().symptom == Symptom::weights_over_budget) return capacity;
    if (failure().symptom == Symptom::cache_too_small) {
      if (const auto tokens = stated_count(failure(), Detail::tokens_available))
        return footprint_.fixed + cache_of(footprint_, *tokens);
      if (const auto left = capacity ? capacity : log_.size("cache"))
        return footprint_.fixed + *left;
    }
    const auto device = device_size();
    return device ? std::optional(scale(*device, share())) : std::nullopt;
  }

  Fix sized(const Change& change, std::optional<Bytes> saved, std::string how) const {
    return worded(change, report_.framework,
                  saved ? std::optional(Saving{*saved, *saved}) : std::nullopt, std::move(how));
  }

  std::optional<Fix> shorter_context() const {
    const std::int64_t tokens =
        stated_count(failure(), Detail::tokens_available).value_or(longest_context(footprint_));
    if (is_loading() || tokens < shortest_context / 2 || tokens >= tokens_needed())
      return std::nullopt;
    return sized({Action::shorter_context, 1, std::to_string(tokens)},
                 cache_of(footprint_, now_.context - tokens), log_.flag("context", tokens));
  }

  std::optional<Fix> larger_share() const {
    if (is_loading()) return std::nullopt;
    const Bytes device = device_size().value_or(scale(budget_.value(), 1 / share()));
    const auto share_for = [&](std::int64_t tokens) {
      const Bytes gap = footprint_.fixed + cache_of(footprint_, tokens) - budget_.value();
      return std::ceil(100 * (share() + ratio(gap, device)) + 1) / 100;
    };
    const auto raised = [&](std::int64_t tokens, const std::string& more) {
      return sized({Action::larger_cache}, std::nullopt,
                   log_.flag("share", fmt::format("{:.2f}", share_for(tokens))) + more);
    };
    if (share_for(tokens_needed()) <= highest_share) return raised(tokens_needed(), "");
    // Where not even a short context fits now, both have to change.
    const std::int64_t tokens = 2 * shortest_context;
    if (shorter_context() || share_for(tokens) > highest_share) return std::nullopt;
    return raised(tokens, ' ' + log_.flag("context", tokens));
  }

  // A change that leaves too little for the full context counts only if there is no cache at all
  // without it, and then names the context that fits.
  bool add_if_enough(const Change& change, const Serving& serving, std::string how,
                     std::vector<Fix>& fixes) const {
    ServerFootprint after;
    try {
      after = footprint_of(serving);
    } catch (const Error&) {  // the heads do not divide
      return false;
    }
    const std::int64_t tokens = longest_context(after);
    if (need_of(after) >= need_of(footprint_)) return false;
    if (tokens < tokens_needed()) {
      if (tokens < shortest_context || shorter_context()) return false;
      how += ' ' + log_.flag("context", tokens);
    }
    fixes.push_back(sized(change, need_of(footprint_) - need_of(after), std::move(how)));
    fixes.back().changes_numerics |= change.action == Action::library_setting;
    return true;
  }

  const ServerLog& log_;
  const Report& report_;
  Serving now_;
  ServerFootprint footprint_;
  std::optional<Bytes> budget_;  // what the server's share of one device holds
};

// A server that has started fails for want of room beside its share. The request that was refused
// is only the least that is missing.
void size_lower_share(const ServerLog& log, Report& report) {
  constexpr double least_step = 0.05;
  const Profile& profile = report.profile;
  const auto share = log.share();
  if (!share || (profile.gap && !profile.capacity)) return;
  const double step = profile.gap ? 1.5 * ratio(*profile.gap, profile.capacity.value()) : 0;
  const double lower = std::floor(100 * (*share - std::max(step, least_step)) + 1e-6) / 100;
  const auto resize = [&](std::vector<Fix>& fixes) {
    for (Fix& fix : fixes) {
      if (fix.change.action == Action::smaller_cache && lower > 0)
        fix.how = fmt::format("{}, from {}.", log.flag("share", lower), *share);
    }
  };
  for (Finding& finding : report.diagnosis.findings) resize(finding.fixes);
  if (report.diagnosis.remedy) resize(report.diagnosis.remedy->fixes);
}

void adopt_server_fixes(std::vector<Fix> fixes, Diagnosis& diagnosis) {
  using enum Action;
  constexpr std::array replaced = {shorter_context, larger_cache, more_devices, cache_8bit,
                                   quantise};
  for (Finding& finding : diagnosis.findings) {
    std::erase_if(finding.fixes, [&](const Fix& fix) {
      return std::ranges::count(replaced, fix.change.action) > 0;
    });
  }
  std::vector<Fix>& first = diagnosis.findings.front().fixes;
  first.insert(first.begin(), fixes.begin(), fixes.end());
  diagnosis.remedy.reset();
  diagnosis.surer_remedy.reset();
}

}  // namespace

void join_logged_server(Report& report) {
  const LoggedSettings settings = settings_in(report.evidence);
  const auto name = settings.find("server");
  if (name == settings.end() || report.diagnosis.findings.empty()) return;
  const ServerLog log(*std::ranges::find(all_servers(), name->second, &Server::id), settings);
  size_lower_share(log, report);
  const std::string_view cause = report.diagnosis.findings.front().cause;
  const bool cannot_start = report.evidence.failure.symptom == Symptom::cache_too_small ||
                            (report.stage == Stage::restore && cause == "model-state");
  if (!cannot_start || log.text("model").empty()) return;
  const ServerSizer sizer(log, report);
  if (sizer.falls_short()) {
    // SGLang may have worked the share out itself.
    std::vector<Fix> fixes = sizer.fixes();
    const std::vector<Fix>& own = report.diagnosis.findings.front().fixes;
    if (is_in_situation(report.evidence, "sglang-weights-fill-share") && !own.empty()) {
      std::erase_if(fixes,
                    [](const Fix& fix) { return fix.change.action == Action::larger_cache; });
      fixes.insert(fixes.begin(), own.front());
    }
    if (!fixes.empty()) adopt_server_fixes(std::move(fixes), report.diagnosis);
  }
  report.diagnosis.notes.insert(report.diagnosis.notes.begin(), sizer.summary());
}

}  // namespace hbmfit
