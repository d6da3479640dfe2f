#include "hbmfit/estimate/prediction.h"

#include <fmt/core.h>

#include "hbmfit/estimate/step_time.h"
#include "hbmfit/ir/import.h"
#include "hbmfit/profile/labels.h"

namespace hbmfit {

compiler::Machine machine_of(const Target& target) {
  const Device* const own = target.hardware.device;
  const Backend backend =
      target.hardware.backend == Backend::unknown ? Backend::gpu : target.hardware.backend;
  const Device& device =
      own != nullptr ? *own : *find_device(backend == Backend::tpu ? "v5e" : "h100");
  compiler::Machine machine{backend,           device.tile_rule,
                            device.flops,      device.memory_speed,
                            device.link_speed, &compiler::kernel_costs_of(device)};
  machine.is_before_0_12 = target.jax && *target.jax < Release{0, 12, 0};
  if (target.capacity && backend != Backend::cpu)
    machine.capacity = static_cast<double>(target.capacity->count);
  return machine;
}

namespace {

void mark_unsplit(const std::vector<Unsplit>& values, const compiler::Graph& whole,
                  Profile& profile) {
  for (Buffer& buffer : profile.buffers) {
    const auto found = std::ranges::find_if(values, [&](const Unsplit& value) {
      return whole[value.node].source->name == buffer.name && value.bytes <= buffer.bytes;
    });
    if (buffer.origin != Origin::temporary || found == values.end()) continue;
    const compiler::Node& node = whole[found->node];
    buffer.copies = found->copies;
    buffer.finer_spec =
        fmt::format("P{} on its {}", to_string(found->spec, whole.signature.mesh),
                    to_string(Shape{node.type, {node.dims.begin(), node.dims.end()}}));
  }
}

// Raises the top of the range for a program that `fit` has edited. A search seeks out the programs
// that the estimator likes, and edits leave most of the memory in a few arrays that loops carry, of
// which XLA may make copies. docs/figures.md has the errors that set it.
void allow_for_edits(Prediction& prediction) {
  constexpr double copies = 3.5;  // of the largest array
  constexpr double least = 0.25;  // of all that is no argument
  constexpr double most = 0.7;
  const compiler::Graph& graph = prediction.compilation.scheduled;
  double largest = 0;
  for (const compiler::Block& block : graph.blocks) {
    for (const Id id : block.nodes) {
      const bool is_made = graph[compiler::storage_of(graph, id)].op != compiler::Op::parameter;
      if (is_made && !graph[id].on_host) largest = std::max(largest, bytes_of(graph[id]));
    }
  }
  const ProgramTotals totals = totals_of(prediction.map.assignment);
  const auto made = static_cast<double>((totals.total - *totals.arguments).count);
  // The block that a tiling loop leaves over may be made before the loop, and last through it.
  Uncertainty& uncertainty = prediction.uncertainty;
  uncertainty.least_above =
      std::max(std::clamp(copies * largest, least * made, most * made), uncertainty.largest);
}

}  // namespace

Sketch sketch_of(const Changed& changed, const Target& target) {
  return {begin_compiling(changed.graph, machine_of(target)), changed.doubts, changed.is_guessed};
}

ProgramTotals rough_totals(const Sketch& sketch, const Target& target) {
  const compiler::Graph& graph = sketch.compilation.scheduled;
  const auto on_device = [&](Id id) {
    return scale({1}, graph[id].on_host ? 0 : bytes_of(graph[id]));
  };
  const compiler::Block& entry = graph.blocks[0];
  ProgramTotals totals{.arguments = Bytes{}, .outputs = Bytes{}, .aliased = Bytes{}};
  for (const Id id : entry.parameters) *totals.arguments += on_device(id);
  for (std::size_t i = 0; i < entry.results.size(); ++i) {
    *totals.outputs += on_device(entry.results[i]);
    if (graph.signature.aliases[i] != no_id) *totals.aliased += on_device(entry.results[i]);
  }
  const Bytes fresh = *totals.outputs - *totals.aliased;
  totals.temporaries = std::max(scale({1}, sketch.compilation.least_peak) - fresh, Bytes{});
  totals.total = *totals.arguments + fresh + *totals.temporaries;
  add_range(
      uncertainty_of(sketch.compilation, machine_of(target), sketch.doubts, sketch.is_guessed),
      totals);
  return totals;
}

Prediction predict(const Changed& changed, const Target& target) {
  return finished(sketch_of(changed, target), target);
}

Prediction finished(Sketch sketch, const Target& target) {
  const compiler::Machine machine = machine_of(target);
  finish_compiling(sketch.compilation, machine);
  Prediction prediction{std::move(sketch.compilation)};
  const compiler::Compilation& compilation = prediction.compilation;
  prediction.program = program_of(compilation.scheduled, machine, &prediction.nodes);
  prediction.map = map_memory(prediction.program, std::nullopt, machine.backend);
  if (target.hardware.device != nullptr)
    prediction.step_seconds = step_seconds(compilation, machine, target);
  prediction.uncertainty =
      uncertainty_of(compilation, machine, std::move(sketch.doubts), sketch.is_guessed);
  if (compilation.whole.signature.is_rewritten) allow_for_edits(prediction);
  return prediction;
}

void allow_for_triton(Prediction& prediction, const Target& target) {
  constexpr double noticeable = 0.1;  // of the total
  const compiler::Compilation& compilation = prediction.compilation;
  const auto peak = peak_with_triton(compilation, machine_of(target));
  if (!peak) return;
  // What it would save is no longer recomputed.
  const Bytes saved =
      scale({1}, std::max(compilation.least_peak - compilation.recomputed - *peak, 0.0));
  const ProgramTotals totals = totals_of(prediction.map.assignment);
  const Bytes total = totals.total;
  const Bytes least = total - std::min(saved, *totals.temporaries);
  prediction.uncertainty.avoidable = static_cast<double>((total - least).count);
  if (ratio(total - least, total) < noticeable) return;
  prediction.uncertainty.doubts.push_back(fmt::format(
      "Matrix products are taken to go to cuBLAS. Where XLA finds Triton faster, it fuses the "
      "operations around them, and the need may fall to about {}.",
      to_string(least)));
}

Footprint footprint_of(const Prediction& prediction) {
  ProgramTotals totals = totals_of(prediction.map.assignment);
  add_range(prediction.uncertainty, totals);
  return {totals, prediction.step_seconds};
}

Estimate estimate_of(Prediction prediction, const Program& lowered, Coverage coverage) {
  const std::vector<Unsplit> unsplit = unsplit_values(prediction.compilation);
  prediction.program.name = lowered.name;
  prediction.program.frames = lowered.frames;
  Profile profile = profile_of(prediction.program, prediction.map,
                               {prediction.compilation, prediction.nodes}, coverage);
  profile.is_predicted = true;
  mark_unsplit(unsplit, prediction.compilation.whole, profile);
  add_range(prediction.uncertainty, *profile.program);
  return {std::move(profile), prediction.step_seconds, std::move(prediction.uncertainty.doubts),
          std::move(prediction.uncertainty.omissions)};
}

std::vector<Unsplit> unsplit_values(const compiler::Compilation& compilation) {
  using compiler::Op;
  const compiler::Graph& whole = compilation.whole;
  const compiler::Graph& scheduled = compilation.scheduled;
  const compiler::Shardings& shardings = compilation.shardings;
  const Mesh& mesh = whole.signature.mesh;
  const bool is_manual = std::ranges::count(whole.nodes, Op::to_local, &compiler::Node::op) > 0;
  std::vector<Unsplit> values;
  for (const compiler::Block& block : scheduled.blocks) {
    for (const Id id : block.nodes) {
      const compiler::Node& local = scheduled[id];
      if (is_manual || local.source == nullptr || local.source->whole == no_id ||
          local.op == Op::parameter || local.op == Op::reshape || bytes_of(local) < (1 << 20) ||
          shardings.generated[local.source->whole])
        continue;
      const compiler::Node& node = whole[local.source->whole];
      const compiler::Splits splits = splits_of(whole, shardings, local.source->whole);
      if (compiler::union_of(splits) == shardings.atoms.all()) continue;
      compiler::Sizes dims = shardings.atoms.local(node.dims, splits);
      if (node.results > 0 || node.op == Op::reshape || node.op == Op::broadcast ||
          compiler::elements(local.dims) < compiler::elements(dims) || local.results > 0 ||
          std::ranges::count(values, local.source->whole, &Unsplit::node) > 0)
        continue;
      Unsplit value{local.source->whole, scale({1}, bytes_of(local)), 1,
                    PartitionSpec(dims.size())};
      for (std::size_t axis = 0; axis < mesh.sizes.size(); ++axis) {
        const compiler::Split atoms = shardings.atoms.of_axis(axis);
        auto d = std::ranges::find_if(splits,
                                      [&](compiler::Split split) { return (split & atoms) != 0; }) -
                 splits.begin();
        if (d == std::ssize(dims) && atoms != 0) {
          // The leading dimensions count independent problems, so splitting them costs least.
          d = std::ranges::find_if(dims,
                                   [&](std::int64_t n) { return n % mesh.sizes[axis] == 0; }) -
              dims.begin();
          if (d == std::ssize(dims)) continue;
          dims[d] /= mesh.sizes[axis];
          value.copies *= mesh.sizes[axis];
        }
        if (d < std::ssize(dims)) value.spec[d].push_back(axis);
      }
      if (value.copies > 1) values.push_back(std::move(value));
    }
  }
  std::ranges::stable_sort(values, std::greater(), &Unsplit::bytes);
  return values;
}

}  // namespace hbmfit
