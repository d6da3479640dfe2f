#include "hbmfit/report/model_report.h"

#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/frameworks/choice.h"
#include "hbmfit/frameworks/habits.h"
#include "hbmfit/model/compressed_pool.h"
#include "hbmfit/report/outline.h"

namespace hbmfit {
namespace {

void add_figure(Report& report, const std::string& key, std::int64_t value) {
  report.setup->figures.emplace_back(key, value);
}

void note_settings(const PlacedRun& run, const Settings& s, Report& report) {
  const Architecture& model = run.job.model;
  const std::int64_t parameters = parameter_count(model);
  // A checkpoint may pack several parameters into each integer.
  const bool is_packed = std::ranges::any_of(model.inventory.weights, [](const StoredWeight& each) {
    return !is_floating(each.shape.type) && each.shape.dims.size() > 1;
  });
  if (!is_packed) add_figure(report, "parameters", parameters);
  add_figure(report, "seq", s.seq);
  const bool is_as_published = model.quantisation && s.param_dtype == model.stored_dtype;
  std::string note =
      is_packed
          ? fmt::format("{} has packed weights, kept as they are stored", model.name)
          : fmt::format("{} has {} parameters, kept {}in {}", model.name, with_commas(parameters),
                        is_as_published ? "as published " : "", weights_dtype(s).name);
  if (model.family != Family::unknown) {
    note += fmt::format(" and used in {}. As run by {}: {}, {} positions", s.compute_dtype.name,
                        name_of(s.framework), summary_of(model, s), s.seq);
  }
  if (s.task == Task::train)
    note += fmt::format(", {}{}", to_string(s.optimizer),
                        s.lora > 0 ? fmt::format(" on adapters of rank {}", s.lora) : "");
  note[0] = model.name.starts_with("the ") ? 'T' : note[0];
  report.diagnosis.notes.insert(report.diagnosis.notes.begin(), note + '.');
  if (const std::int64_t ways = batch_ways(s.mesh);
      s.step_tokens == 0 && s.batch / s.grad_accum % ways != 0) {
    report.diagnosis.notes.push_back(
        fmt::format("The batch of {} is padded to {}, to split {} ways.", s.batch / s.grad_accum,
                    round_up(s.batch / s.grad_accum, ways), ways));
  }
  Bytes resident;
  std::vector<std::string> parts;
  for (const auto& [name, bytes] : run.resident) {
    resident += bytes;
    parts.push_back(fmt::format("{} for {}", to_string(bytes), name));
  }
  if (parts.empty()) return;
  add_figure(report, "resident_bytes", resident.count);
  report.diagnosis.notes.push_back(
      fmt::format("The capacity is what is left after {}.", join_words(parts, "and")));
}

// How many requests are sure to fit, at every stage, and how long one of them may be.
void note_cache(const PlacedRun& run, const Trial& trial, Report& report) {
  const Settings& s = trial.settings;
  const ModelJob& job = run.job;
  if (s.task != Task::serve || !job.target.capacity || trial.sizes.cache == Bytes{}) return;
  const std::int64_t ways = batch_ways(s.mesh);
  Settings least = s;
  least.batch = ways;
  std::int64_t estimates = 0;
  const Trial most = with_largest_batch(job, try_out(job, least), estimates);
  const std::int64_t requests = most.verdict == Verdict::fits ? most.settings.batch : 0;
  const std::int64_t held = most.settings.batch / ways * s.seq;
  const double per_token = static_cast<double>(most.sizes.cache.count) / static_cast<double>(held);
  // A server that batches continuously measures its step, and gives all the rest to its cache. Any
  // other has the cache of its requests, and its step grows with them.
  const Bytes spare = *job.target.capacity - most.totals.total;
  const Bytes room = s.step_tokens > 0 ? std::max(most.sizes.cache + spare, Bytes{})
                     : requests > 0    ? most.sizes.cache
                                       : Bytes{};
  const auto tokens = static_cast<std::int64_t>(static_cast<double>(room.count) / per_token);
  const Bytes beside_weights = std::max(*job.target.capacity - most.sizes.weights, Bytes{});
  constexpr std::int64_t most_positions = 1 << 24;  // that --seq takes
  const std::int64_t own = job.model.longest_seq;
  const std::int64_t context = longest_fitting_seq(
      job, least, requests > 0 ? s.seq : 0,
      own > 0 ? own : std::min(scale(beside_weights, 1 / per_token).count, most_positions));
  add_figure(report, "cache_bytes", room.count);
  add_figure(report, "cache_tokens", tokens * ways);
  add_figure(report, "longest_context", context);
  add_figure(report, "requests", requests);
  std::string note =
      requests > 0
          ? fmt::format(
                "The cache can have {} of each device, at {} a token, or about {} tokens. That "
                "is sure to hold {} of {} tokens at once, and the table counts {}.",
                to_string(room), to_string(scale(Bytes{1}, per_token)), with_commas(tokens * ways),
                count_of(requests, "request"), with_commas(s.seq), round_up(s.batch, ways))
          : fmt::format("No request of {} tokens is sure to fit.", with_commas(s.seq));
  if (context > 0) {
    note += fmt::format(" The longest context is {}{}.", with_commas(context),
                        context == own ? ", the model's own" : "");
  }
  if (model::has_compressed_pool(job.model, s)) {
    note +=
        " vLLM packs this cache in 8 bits, whatever `--kv-dtype` is. Part of it holds the "
        "tokens of the steps under way, and shrinks with `--max-num-batched-tokens`.";
  }
  report.diagnosis.notes.insert(report.diagnosis.notes.begin(), std::move(note));
}

StagePeak peak_of(const OtherStage& stage, const Settings& s) {
  const ProgramTotals& totals = stage.totals;
  const auto peak = [&](const char* name, std::string when, const char* advice) {
    return StagePeak{name, std::move(when), totals.total, low_of(totals), high_of(totals), advice};
  };
  switch (stage.kind) {
    case OtherStage::Kind::init:
      return peak("init", "to initialise", "Make the weights a few at a time.");
    case OtherStage::Kind::prefill:
      return peak("prefill",
                  prefill_length(s) == s.seq
                      ? "to prefill a whole context"
                      : fmt::format("to prefill {} tokens", with_commas(prefill_length(s))),
                  "");
    case OtherStage::Kind::eval:
      return peak("eval", fmt::format("to evaluate a batch of {}", eval_examples(s)), "");
    case OtherStage::Kind::restore:
      break;
  }
  if (s.task != Task::train) return peak("restore", "to load the weights", "");
  if (s.restores_beside_fresh_state) {
    return peak("restore", "to restore a checkpoint beside a fresh state",
                "`trainer.initialize_from` loads a checkpoint without a second state.");
  }
  return peak("restore",
              habits_of(s.framework).restores_beside_fresh_state
                  ? "to restore a checkpoint into the shapes from `jax.eval_shape(init)`"
                  : "to restore a checkpoint",
              "");
}

void note_other_stages(const ModelJob& job, const Trial& trial, Report& report) {
  std::vector<std::string> parts;
  for (const OtherStage& stage : trial.others) {
    const StagePeak& peak = report.peaks.emplace_back(peak_of(stage, trial.settings));
    add_figure(report, peak.stage + "_bytes", peak.bytes.count);
    parts.push_back(fmt::format("{} {}", to_string(peak.bytes), peak.when));
  }
  const bool loads_whole = habits_of(trial.settings.framework).loads_whole_on_host;
  const Bytes loading = loaded_on_host(job, trial);
  const Bytes offloaded = offloaded_to_host(job, trial.totals);
  add_figure(report, "host_load_bytes", loading.count);
  add_figure(report, "host_offload_bytes", offloaded.count);
  std::string load = fmt::format("{}{} to load", loads_whole ? "" : "up to ", to_string(loading));
  if (job.host_memory && loading > *job.host_memory && !job.is_host_memory_given)
    load = fmt::format("to load the {} shard by shard", to_string(loading));
  report.diagnosis.notes.push_back(fmt::format(
      "Outside the step, each device needs {}. Each host needs {}{}{}.", join_words(parts, "and"),
      load, offloaded > Bytes{} ? fmt::format(" and {} for offload", to_string(offloaded)) : "",
      job.host_memory ? ", of " + to_string(*job.host_memory) : ""));
}

// The same needs that verdict_on_host weighs for a search.
void add_host_peaks(const ModelJob& job, const Trial& trial, Report& report) {
  if (!job.host_memory) return;
  if (const Bytes bytes = offloaded_to_host(job, trial.totals); bytes > Bytes{}) {
    report.peaks.push_back(
        {"offload", "for what it offloads", bytes, bytes, bytes, {}, job.host_memory});
  }
  if (!job.is_host_memory_given) return;
  const Bytes bytes = loaded_on_host(job, trial);
  const bool is_whole = habits_of(trial.settings.framework).loads_whole_on_host;
  report.peaks.push_back({"load", "to load the weights", bytes, is_whole ? bytes : Bytes{}, bytes,
                          is_whole
                              ? "Build the model on the meta device, and load it shard by shard."
                              : "Limit how much is restored at once.",
                          job.host_memory});
}

// The tables are the step's, so nothing says what another stage holds.
Finding finding_beyond_step(const Trial& trial) {
  return {.confidence = Confidence::high,
          .summary = fmt::format("The step itself, shown above, fits in about {}.",
                                 to_string(trial.totals.total)),
          .title = "a stage other than the step",
          .leaves_questions = true,
          .cause = "over-capacity"};
}

// A model's cache is no setting of its own: it follows from the requests, their length and its
// type.
bool is_way_to(Action offered, Action made) {
  using enum Action;
  if (offered == smaller_cache)
    return made == smaller_batch || made == shorter_sequence || made == cache_8bit;
  return info_of(offered).id == info_of(made).id;
}

// About what else is on the device, and so beyond any estimate of the job.
bool is_outside_job(Action action) {
  using enum Action;
  const auto outside = {find_holders, free_arrays, drop_references,
                        raise_pool,   lower_pool,  defragment};
  return std::ranges::count(outside, action) > 0;
}

}  // namespace

void describe_trial(const PlacedRun& run, const Trial& trial, Report& report) {
  note_settings(run, trial.settings, report);
  note_cache(run, trial, report);
  if (!trial.others.empty()) note_other_stages(run.job, trial, report);
  // The findings are the step's, and would be taken for the cause of another stage's need.
  if (report.verdict == Verdict::fits && trial.verdict != Verdict::fits)
    report.diagnosis.findings = {finding_beyond_step(trial)};
  add_host_peaks(run.job, trial, report);
}

void adopt(ModelAdvice advice, Diagnosis& diagnosis) {
  for (Finding& finding : diagnosis.findings) {
    std::vector<Fix> fixes;
    std::ranges::copy_if(advice.fixes, std::back_inserter(fixes), [&](const Fix& fix) {
      return std::ranges::any_of(finding.offers, [&](const Offer& offer) {
        return is_way_to(offer.change.action, fix.change.action);
      });
    });
    std::ranges::copy_if(finding.fixes, std::back_inserter(fixes),
                         [](const Fix& fix) { return is_outside_job(fix.change.action); });
    put_exact_first(fixes);
    finding.fixes = std::move(fixes);
  }
  diagnosis.remedy = std::move(advice.remedy);
  diagnosis.surer_remedy.reset();
}

std::string summary_of(const Architecture& model, const Settings& s) {
  std::vector<std::string> parts = {to_string(mesh_of(s.mesh))};
  if (const std::int64_t stages = s.mesh.pipeline; stages > 1) {
    const std::int64_t each = ceil_divide(model.layers, stages);
    parts.push_back(model.layers % stages == 0
                        ? fmt::format("{} layers in each stage", each)
                        : fmt::format("{} or {} layers in each stage", each - 1, each));
  }
  if (s.step_tokens == 0) {
    parts.push_back(fmt::format(
        "batch {} ({})", s.batch,
        batch_share(static_cast<double>(s.batch) / static_cast<double>(device_count(s.mesh)))));
  }
  if (s.grad_accum > 1) parts.push_back(fmt::format("{} microbatches", s.grad_accum));
  if (shards_optimizer(s)) parts.emplace_back("ZeRO-1");
  if (s.task == Task::train) parts.push_back("remat " + s.remat.name);
  std::vector<std::string> offload = s.offload;
  if (s.offloads_optimizer) offload.emplace_back("the optimizer");
  if (!offload.empty())
    parts.push_back(fmt::format("{} offloaded",
                                offload.size() > 2 ? "activations" : join_words(offload, "and")));
  parts.push_back(s.attention.kind == Attention::Kind::blocks
                      ? "blockwise attention"
                      : to_string(s.attention) + " attention");
  if (s.loss_block.size > 0) parts.emplace_back("blockwise loss");
  return join(parts, ", ");
}

std::string summary_of(const ModelPlan& plan) {
  const Settings& s = plan.trial.settings;
  std::string summary = summary_of(plan.where.job.model, s);
  if (!plan.changes_numerics) return summary;
  summary += fmt::format(", {} weights", weights_dtype(s).name);
  if (s.task == Task::train && has_first_moment(s.optimizer) && s.mu_dtype != s.param_dtype)
    summary += fmt::format(" and a {} first moment", s.mu_dtype.name);
  return summary;
}

std::string obstacle_to(const ModelPlans& found) {
  const Trial& leanest = found.leanest->trial;
  std::string text = fmt::format(
      "The leanest set-up needs {} of {}, and {} of that is weights{}.",
      to_string(fullest_stage(leanest).total), to_string(*found.leanest->where.job.target.capacity),
      to_string(leanest.sizes.weights + leanest.sizes.optimizer_state),
      leanest.sizes.optimizer_state > Bytes{} ? " and optimizer state" : "");
  if (const auto& larger = found.on_larger_slice) {
    text += fmt::format(" It would fit on {}, as {}.",
                        slice_name(larger->where.job.target.hardware), summary_of(*larger));
  }
  if (found.smaller_batch)
    text += fmt::format(" Here, a batch of {} would fit.", *found.smaller_batch);
  return text;
}

}  // namespace hbmfit
