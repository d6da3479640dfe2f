#include "hbmfit/job/program_job.h"

#include <cmath>
#include <map>

#include <fmt/core.h>

#include "hbmfit/base/argument.h"
#include "hbmfit/base/naming.h"
#include "hbmfit/job/job.h"
#include "hbmfit/job/job_options.h"
#include "hbmfit/job/lazy_graph.h"
#include "hbmfit/job/program_run.h"
#include "hbmfit/job/rewrite_advice.h"
#include "hbmfit/job/verify.h"
#include "hbmfit/memory/validate.h"
#include "hbmfit/search/program_search.h"
#include "hbmfit/search/program_wording.h"

namespace hbmfit {
namespace {

constexpr std::string_view assumes_gpu =
    "No hardware is named, so this is what a GPU's compiler would do. Give `--on`.";

void refuse_model_options(const JobOptions& options) {
  for (const JobOption& option : job_options()) {
    if (option.of == JobOption::Of::model && is_given(options, option))
      throw Error(fmt::format("{} is for a model; a program has that built in, so lower it again",
                              option.name));
  }
}

// Every program here is XLA's, so where its author is unknown, JAX's pool is the safe guess.
Framework presumed_framework(const Program& program) {
  const Framework own = framework_of(program);
  return own == Framework::unknown ? Framework::jax : own;
}

constexpr std::string_view how_to_spread =
    "`hbmfit plan`, or `estimate --mesh`, spreads it over those.";

void warn_of_mesh(const ProgramJob& job, const compiler::Graph& graph, const Target& target,
                  Report& report) {
  if (target.hardware.backend == Backend::unknown) report.warnings.emplace_back(assumes_gpu);
  const Mesh& mesh = graph.signature.mesh;
  const std::uint32_t used = used_axes(graph);
  for (std::size_t axis = 0; mesh != job.lowered.graph.signature.mesh && axis < mesh.sizes.size();
       ++axis) {
    if (mesh.sizes[axis] > 1 && ((used >> axis) & 1U) == 0) {
      report.warnings.push_back(fmt::format(
          "Nothing is sharded along '{}', so its devices all do the same work. See `--shard`.",
          axis_name(mesh, axis)));
    }
  }
}

// `--batch` would resize an input's leading axis. That is no batch if its entries depend on each
// other, no model takes it as one, and the mesh has no axis for data: it counts a grid's points, or
// a graph's edges.
void drop_unfounded_batch(const Lowered& lowered, const Profile& profile, Setup& setup) {
  if (profile.batch || !lowered.batch || lowered.batch->coupling.empty()) return;
  const auto is_for_data = [](const std::string& name) {
    return name == "data" || name == "batch" || name == "dp";
  };
  if (std::ranges::any_of(lowered.graph.signature.mesh.names, is_for_data)) return;
  setup.batch.reset();
  setup.per_device_batch.reset();
  setup.batch_axis.clear();
}

// A profile takes any result that comes from an argument element by element for that argument's
// next value. Here it is known which are, by their types and sizes on one device.
Estimate estimate_of(Prediction prediction, const Lowered& lowered, const Setup& setup,
                     Coverage coverage) {
  const compiler::Graph& local = prediction.compilation.scheduled;
  std::map<std::pair<std::string, std::int64_t>, std::int64_t> replacing;
  for (const LoweredArgument& argument : lowered.arguments) {
    if (argument.result == no_id || local.signature.aliases[argument.result] != no_id) continue;
    const compiler::Node& result = local[local.blocks[0].results[argument.result]];
    ++replacing[{std::string(result.type.name), compiler::elements(result.dims)}];
  }
  Estimate estimate = estimate_of(std::move(prediction), lowered.program, coverage);
  estimate.profile.couples_examples = !accumulates_exactly(lowered.batch);
  // Advice divides the batch that the report states, and not one that is guessed from sizes.
  std::optional<std::int64_t>& batch = estimate.profile.batch;
  const bool has_cache =
      estimate.profile.serving || bytes_in(estimate.profile, Role::kv_cache) > Bytes{};
  if (setup.batch && (batch || has_cache)) {
    batch = std::max<std::int64_t>(std::llround(*setup.per_device_batch) / setup.grad_accum, 1);
  } else if (lowered.batch && batch) {
    batch = std::min(*batch, lowered.batch->size);  // its axis is in doubt
  }
  std::vector<Buffer>& buffers = estimate.profile.buffers;
  std::vector<Buffer> others;
  std::vector<Buffer*> results;
  for (Buffer& buffer : buffers) {
    if (buffer.origin == Origin::output && buffer.shape) results.push_back(&buffer);
  }
  std::ranges::stable_partition(results, [](const Buffer* own) { return own->replaces_argument; });
  for (Buffer* const buffer : results) {
    std::int64_t& left =
        replacing[{std::string(buffer->shape->type.name), element_count(*buffer->shape)}];
    if (left > 0 && left < buffer->count) {
      others.push_back(*buffer);
      others.back().count -= left;
      others.back().replaces_argument = false;
      buffer->count = left;
    }
    buffer->replaces_argument = left > 0;
    left = std::max<std::int64_t>(left - buffer->count, 0);
  }
  buffers.insert(buffers.end(), others.begin(), others.end());
  return estimate;
}

// We follow today's XLA, which splits an FFT along its batch. Up to JAX 0.10 it gathered all of it.
void doubt_earlier_fft(const ProgramJob& job, const compiler::Graph& graph, Report& report) {
  const std::optional<Release> jax = jax_release_of(job.options);
  if (!jax || *jax >= Release{0, 11, 0} || graph.signature.devices == 1 ||
      std::ranges::count(graph.nodes, compiler::Op::fft, &compiler::Node::op) == 0)
    return;
  report.omissions.push_back({Omission::Kind::unknown_operation,
                              "That release of JAX gathers a sharded FFT whole, which is not "
                              "modelled. Compile it and pass the dump, or upgrade JAX."});
}

// A saving is the difference of two estimates, even where the total has become the compiler's.
Bytes estimated_total(const Report& report) {
  return report.verification ? report.verification->estimate : report.profile.program->total;
}

// The savings that the findings quote come from arithmetic on the peak. Where a fix is a change
// that we can make, it is made, and the program estimated again.
void measure_fixes(const ProgramJob& job, const Target& target, const ProgramChanges& given,
                   Report& report) {
  const Bytes total = estimated_total(report);
  std::optional<std::optional<RewriteAdvice>> checkpoints;  // once it has been asked for
  for (Finding& finding : report.diagnosis.findings) {
    std::erase_if(finding.fixes, [&](Fix& fix) {
      ProgramChanges changes = given;
      if (fix.change.action == Action::remat && !job.lowered.program.stablehlo.empty()) {
        if (!checkpoints)
          checkpoints.emplace(rewrite_advice(job, target, given, Edits::only_checkpoints));
        if (*checkpoints) fix.saving = (*checkpoints)->fix.saving;
        return false;
      }
      if (!make_change(fix.change, job.lowered, changes)) return false;
      try {
        const Bytes saved =
            total - footprint_of(predict(changed(job.lowered, changes), target)).totals.total;
        fix.saving = Saving{saved, saved};
        return saved <= Bytes{};
      } catch (const Error&) {
        return false;  // a new trace may still make it
      }
    });
  }
}

// The search's best on the same mesh and batch, which has been estimated as a whole. Whether it
// found one.
bool find_remedy(const ProgramJob& job, Target target, ProgramChanges given, Report& report) {
  // What the compiler needs beyond the estimate, it is taken to need with a remedy too.
  const Bytes unforeseen =
      std::max(report.profile.program->total - estimated_total(report), Bytes{});
  if (unforeseen >= *target.capacity) return false;
  *target.capacity -= unforeseen;
  if (!job.options.grad_accum) given.grad_accum = 0;
  if (!given.mesh) given.mesh = job.lowered.graph.signature.mesh;
  const std::optional<Candidate> found = least_remedy(job.lowered, target, given);
  if (!found || !report.profile.gap) return false;
  const Candidate& best = *found;
  ProgramChanges added{
      .grad_accum = job.options.grad_accum ? 1 : best.changes.grad_accum,
      .donate = {best.changes.donate.begin() + std::ssize(given.donate), best.changes.donate.end()},
      .shard = {best.changes.shard.begin() + std::ssize(given.shard), best.changes.shard.end()}};
  const Action action = added.grad_accum > 1  ? Action::accumulate_gradients
                        : added.shard.empty() ? Action::donate
                                              : Action::shard_array;
  const Bytes saved = estimated_total(report) - best.footprint.totals.total;
  const std::vector<std::string> words = as_arguments(added, *given.mesh);
  const Fix fix{.change = {action, added.grad_accum},
                .title = "Use " + summary_of(job.lowered, added),
                .how = fmt::format("`hbmfit plan` prints the lines to paste. Estimated with `{}`.",
                                   shell_words(words)),
                .saving = Saving{saved, saved}};
  report.diagnosis.remedy =
      Remedy{{fix}, *fix.saving, best.footprint.totals.total + unforeseen, Verdict::fits};
  report.diagnosis.surer_remedy.reset();
  return true;
}

// `fit` is the remedy where no change of set-up is, and otherwise an alternative to writing one.
void offer_rewrite(const ProgramJob& job, const Target& target, const ProgramChanges& changes,
                   bool has_remedy, Report& report) {
  Diagnosis& diagnosis = report.diagnosis;
  if (has_remedy && diagnosis.remedy->fixes.front().change.action != Action::accumulate_gradients)
    return;
  const auto advice = rewrite_advice(job, target, changes);
  if (!advice || advice->verdict == Verdict::does_not_fit) return;
  if (has_remedy) {
    diagnosis.notes.push_back("With no change to the code: " + advice->fix.how);
    return;
  }
  diagnosis.remedy =
      Remedy{{advice->fix}, *advice->fix.saving, advice->after.totals.total, advice->verdict};
  diagnosis.surer_remedy.reset();
}

}  // namespace

ProgramJob job_of(Program program, const std::string& input, const JobOptions& options) {
  refuse_model_options(options);
  const Framework framework =
      options.framework ? parse_framework(*options.framework) : presumed_framework(program);
  refuse_lazy_graph_as_eager(framework_of(program), framework);
  ProgramJob job{naming(input, [&] { return prepare(std::move(program)); }), input, options,
                 framework};
  if (options.batch_axis)
    read_argument("--batch-axis", *options.batch_axis,
                  [&](std::string_view axis) { set_batch_axis(job.lowered, axis); });
  return job;
}

ProgramChanges given_changes(const ProgramJob& job, const Target& target) {
  const JobOptions& options = job.options;
  const auto devices = devices_across(target.hardware, target.slices);
  ProgramChanges changes{
      .grad_accum =
          options.grad_accum ? read_argument("--grad-accum", *options.grad_accum, parse_count) : 0,
      .may_donate = !options.no_donate};
  if (options.mesh) {
    changes.mesh = read_argument("--mesh", *options.mesh, [&](std::string_view text) {
      const Mesh mesh = parse_mesh(text, devices);
      if (devices && product(mesh.sizes) != *devices)
        throw Error(fmt::format("that is {}, and the hardware has {}",
                                count_of(product(mesh.sizes), "device"), *devices));
      return mesh_for(job.lowered, mesh);
    });
  }
  if (options.batch && options.per_device_batch)
    throw Error("give --batch or --per-device-batch, not both");
  if (options.batch) changes.batch = read_argument("--batch", *options.batch, parse_count);
  if (options.per_device_batch) {
    compiler::Graph remeshed = job.lowered.graph;
    if (changes.mesh) remeshed.signature.mesh = *changes.mesh;
    changes.batch = checked_multiply(
        read_argument("--per-device-batch", *options.per_device_batch, parse_count),
        job.lowered.batch ? batch_ways(job.lowered, remeshed) : 1);
  }
  for (const std::string& list : options.donate) {
    for (const std::string_view name : split(list, ',')) {
      changes.donate.push_back(read_argument("--donate", trim(name), [&](std::string_view text) {
        return Selection{std::string(text), arguments_called(job.lowered, text)};
      }));
    }
  }
  // A search gives a program that has no mesh this one, over however many devices.
  Mesh mesh = changes.mesh.value_or(job.lowered.graph.signature.mesh);
  if (mesh.sizes.empty()) mesh = {{1}, {"data"}};
  for (const std::string& rule : options.shard) {
    changes.shard.push_back(read_argument("--shard", rule, [&](std::string_view text) {
      return parse_sharding_rule(job.lowered, mesh, text);
    }));
  }
  return changes;
}

void warn_of_idle_devices(std::int64_t used, const Target& target, std::string_view advice,
                          std::vector<std::string>& warnings) {
  const auto devices = devices_across(target.hardware, target.slices);
  if (!devices || used == *devices) return;
  warnings.push_back(fmt::format("The program runs on {}, not {}. {}", count_of(used, "device"),
                                 *devices, advice));
}

Report report_on(const ProgramJob& job, const Target& target, const ProgramChanges& changes,
                 Check check, Prediction* made) {
  const Changed program = changed(job.lowered, changes);
  if (const auto devices = devices_across(target.hardware, target.slices);
      devices && *devices < program.graph.signature.devices) {
    throw Error(
        fmt::format("{}: the program needs {} devices, and the hardware has {}; give --mesh for "
                    "those, or try hbmfit plan",
                    job.input, program.graph.signature.devices, *devices));
  }
  Prediction prediction = made != nullptr ? std::move(*made) : predict(program, target);
  allow_for_triton(prediction, target);
  const auto fault =
      check == Check::placement ? find_fault(prediction.program, prediction.map) : std::nullopt;
  Setup setup = setup_of(job.lowered, program.graph, changes);
  setup.step_seconds = prediction.step_seconds;
  setup.settings = hardware_arguments(job.options, target.hardware);
  if (job.options.batch_axis)
    setup.settings.insert(setup.settings.end(), {"--batch-axis", *job.options.batch_axis});
  if (job.options.module)
    setup.settings.insert(setup.settings.end(), {"--module", *job.options.module});
  for (std::string& word : as_arguments(changes, program.graph.signature.mesh))
    setup.settings.push_back(std::move(word));

  Report report =
      report_of(estimate_of(std::move(prediction), job.lowered, setup,
                            job.options.whole_run ? Coverage::whole_run : Coverage::peak),
                target, job.framework);
  report.hardware.devices = program.graph.signature.devices;
  report.modules = {{report.profile.name, job.input, report.profile.program->total}};
  if (!job.options.batch_axis && !changes.batch && changes.grad_accum <= 1)
    drop_unfounded_batch(job.lowered, report.profile, setup);
  report.setup = std::move(setup);
  warn_of_mesh(job, program.graph, target, report);
  doubt_earlier_fft(job, program.graph, report);
  add_offload(host_memory_of(job.options), report);
  if (fault) {
    report.omissions.push_back(
        {Omission::Kind::unknown_size,
         fmt::format("This plan failed hbmfit's own check, so please report it: {}.", *fault)});
  }
  return report;
}

void add_advice(const ProgramJob& job, const Target& target, const ProgramChanges& changes,
                Report& report) {
  if (!report.profile.gap) return;
  measure_fixes(job, target, changes, report);
  offer_rewrite(job, target, changes, find_remedy(job, target, changes, report), report);
}

Report estimate_program(Program lowered, const std::string& input, const JobOptions& options,
                        std::string_view stablehlo) {
  ProgramJob job = job_of(std::move(lowered), input, options);
  job.stablehlo = stablehlo;
  const Target target = target_of(options, job.framework);
  ProgramChanges changes = given_changes(job, target);
  changes.grad_accum = std::max<std::int64_t>(changes.grad_accum, 1);
  Report report = report_on(job, target, changes, Check::none);
  warn_of_idle_devices(*report.hardware.devices, target, how_to_spread, report.warnings);
  if (options.verify) verify(job, target, changes, report);
  add_advice(job, target, changes, report);
  return report;
}

Module predicted_module(Program lowered, const std::string& input, Target target,
                        Coverage coverage) {
  const Framework framework = presumed_framework(lowered);
  if (!target.capacity) target.capacity = target_of({}, framework, target.hardware).capacity;
  const Lowered program = prepare(std::move(lowered));
  Prediction prediction = predict({program.graph}, target);
  allow_for_triton(prediction, target);
  Setup setup = setup_of(program, program.graph, {});
  Estimate estimate = estimate_of(std::move(prediction), program, setup, coverage);
  Module module{.summary = {estimate.profile.name, input, estimate.profile.program->total},
                .backend = target.hardware.backend,
                .framework = framework,
                .profile = std::move(estimate.profile),
                .setup = std::move(setup),
                .warnings = std::move(estimate.doubts),
                .omissions = std::move(estimate.omissions)};
  drop_unfounded_batch(program, module.profile, *module.setup);
  module.setup->step_seconds = estimate.step_seconds;
  warn_of_idle_devices(program.graph.signature.devices, target, how_to_spread, module.warnings);
  if (target.hardware.backend == Backend::unknown) module.warnings.emplace_back(assumes_gpu);
  return module;
}

}  // namespace hbmfit
