#include "hbmfit/plan/program_wording.h"

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/plan/program_search.h"
#include "hbmfit/program/source_line.h"

namespace hbmfit {
namespace {

constexpr std::string_view spreading = "largest";

std::string_view target_of(std::string_view rule) { return trim(rule.substr(0, rule.find('='))); }
std::string_view spec_of(std::string_view rule) { return trim(rule.substr(rule.find('=') + 1)); }

std::string quoted_tuple(const std::vector<std::string>& names) {
  std::vector<std::string> quoted;
  quoted.reserve(names.size());
  for (const std::string& name : names) quoted.push_back("'" + name + "'");
  return python_tuple(quoted);
}

std::string mesh_line(const Mesh& mesh, bool is_torch) {
  std::vector<std::string> sizes;
  std::vector<std::string> names;
  for (std::size_t axis = 0; axis < mesh.sizes.size(); ++axis) {
    sizes.push_back(std::to_string(mesh.sizes[axis]));
    names.push_back(axis_name(mesh, axis));
  }
  if (is_torch)
    return fmt::format("mesh = xs.Mesh(range({}), {}, {})", product(mesh.sizes),
                       python_tuple(sizes), quoted_tuple(names));
  return fmt::format("mesh = Mesh(mesh_utils.create_device_mesh({}), {})", python_tuple(sizes),
                     quoted_tuple(names));
}

NamedSpec named(const PartitionSpec& spec, const Mesh& mesh) {
  NamedSpec names(spec.size());
  for (std::size_t d = 0; d < spec.size(); ++d) {
    for (const std::size_t axis : spec[d]) names[d].push_back(axis_name(mesh, axis));
  }
  return names;
}

ConstraintSetup constraint_of(const Lowered& lowered, std::string_view rule, const Mesh& mesh) {
  const compiler::Node& node = lowered.graph[values_called(lowered.graph, target_of(rule)).front()];
  const bool is_spelled_out = !spec_of(rule).starts_with(spreading);
  return {std::string(node.source->name), Shape{node.type, {node.dims.begin(), node.dims.end()}},
          source_line(lowered.program, node.source->frame),
          is_spelled_out ? named(parse_partition_spec(spec_of(rule), mesh), mesh) : NamedSpec()};
}

// What stands for an argument in code, where its path is no expression that we can know.
std::string placed(std::string_view target, std::string_view spec, bool is_torch) {
  const bool is_name = !contains_any(target, {".", "*"}) && !is_digit(target.front());
  const std::string_view name = is_name ? target : "x";
  const std::string remark = is_name ? "" : fmt::format("  # argument {}", target);
  return is_torch ? fmt::format("xs.mark_sharding({}, mesh, {}){}", name, spec, remark)
                  : fmt::format("{0} = jax.device_put({0}, NamedSharding(mesh, P{1})){2}", name,
                                spec, remark);
}

void add_spreading(const std::vector<std::string>& targets, std::string_view axes, bool is_torch,
                   std::vector<std::string>& lines) {
  constexpr std::size_t most_named = 4;
  const std::string what =
      targets.size() > most_named ? "the weights and optimizer state" : join_words(targets, "and");
  lines.push_back(fmt::format(
      "# Split each array of {} along {}, on its largest dimension that divides:", what, axes));
  lines.emplace_back(
      is_torch ? "xs.mark_sharding(array, mesh, spec)"
               : "jax.jit(step, in_shardings=..., out_shardings=...)  # the same for both");
}

void add_accumulation(const Lowered& lowered, std::int64_t parts, std::vector<std::string>& lines) {
  const std::int64_t axis = lowered.batch->seeds[0].number;
  lines.push_back(
      axis == 0
          ? fmt::format("split = lambda x: x.reshape(-1, {}, *x.shape[1:]).swapaxes(0, 1)", parts)
          : fmt::format("split = lambda x: jnp.stack(jnp.split(x, {}, axis={}))", parts, axis));
  if (!lowered.is_training) {
    lines.emplace_back("results = jax.lax.map(forward, jax.tree.map(split, batch))");
    return;
  }
  lines.push_back(
      fmt::format("add = lambda total, part: (jax.tree.map(lambda t, g: t + g / {}, total, "
                  "grad(params, part)), None)  # for a mean loss",
                  parts));
  lines.emplace_back(
      "grads, _ = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, params), jax.tree.map(split, "
      "batch))");
}

bool has_own_kernel(const compiler::Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const compiler::Node& node) {
    return node.op == compiler::Op::kernel &&
           contains_any(node.text, {"tpu_custom_call", "mosaic", "triton"});
  });
}

}  // namespace

Setup setup_of(const Lowered& lowered, const compiler::Graph& changed,
               const ProgramChanges& changes) {
  const compiler::Signature& signature = changed.signature;
  Setup setup{.mesh = signature.mesh, .grad_accum = changes.grad_accum};
  if (lowered.batch && (lowered.batch->doubt.empty() || changes.batch || changes.grad_accum > 1)) {
    setup.batch = changes.batch.value_or(lowered.batch->size);
    setup.per_device_batch =
        static_cast<double>(*setup.batch) / static_cast<double>(batch_ways(lowered, changed));
    setup.batch_axis = lowered.batch->name;
  }
  for (std::size_t i = 0; i < lowered.arguments.size(); ++i) {
    const auto& [path, role, result] = lowered.arguments[i];
    setup.arguments.push_back(
        {path, named(partition_spec_of(changed[changed.blocks[0].parameters[i]]), signature.mesh),
         signature.donors[i] || (result != no_id && signature.aliases[result] != no_id),
         result == no_id ? std::nullopt : std::optional(result)});
  }
  for (const std::string& rule : changes.shard) {
    if (target_of(rule).starts_with('%'))
      setup.constraints.push_back(constraint_of(lowered, rule, signature.mesh));
  }
  return setup;
}

std::string summary_of(const Lowered& lowered, const ProgramChanges& changes) {
  std::vector<std::string> parts;
  if (changes.mesh && *changes.mesh != lowered.graph.signature.mesh)
    parts.push_back("mesh " + to_string(*changes.mesh));
  if (changes.batch && lowered.batch && *changes.batch != lowered.batch->size)
    parts.push_back(fmt::format("batch {}", *changes.batch));
  if (!changes.donate.empty()) parts.emplace_back("donation");
  const auto spreads = std::ranges::count_if(
      changes.shard, [](std::string_view rule) { return spec_of(rule).starts_with(spreading); });
  const auto constraints = std::ranges::count_if(
      changes.shard, [](std::string_view rule) { return target_of(rule).starts_with('%'); });
  if (spreads + constraints < std::ssize(changes.shard)) parts.emplace_back("sharded inputs");
  if (spreads > 0) parts.emplace_back("sharded state");
  if (constraints > 0) parts.push_back(count_of(constraints, "sharding constraint"));
  if (changes.grad_accum > 1)
    parts.push_back(fmt::format("{} {}", changes.grad_accum,
                                lowered.is_training ? "accumulation steps" : "microbatches"));
  return parts.empty() ? "the program as it is" : join_words(parts, "and");
}

std::vector<std::string> lines_to_paste(const Lowered& lowered, const ProgramChanges& changes,
                                        Framework framework) {
  const bool is_torch = framework == Framework::torch_xla;
  const Mesh mesh = changes.mesh.value_or(lowered.graph.signature.mesh);
  std::vector<std::string> lines;
  if (mesh != lowered.graph.signature.mesh) lines.push_back(mesh_line(mesh, is_torch));
  if (lowered.graph.signature.devices == 1 && product(mesh.sizes) > 1 &&
      has_own_kernel(lowered.graph))
    lines.emplace_back("# A Pallas kernel is not partitioned for you: wrap its call in shard_map.");
  if (changes.batch && lowered.batch && *changes.batch != lowered.batch->size)
    lines.push_back(fmt::format("batch_size = {}", *changes.batch));
  std::vector<std::string> spread;
  std::string_view axes;
  for (const std::string& rule : changes.shard) {
    const std::string_view target = target_of(rule);
    if (spec_of(rule).starts_with(spreading)) {
      spread.emplace_back(target);
      axes = spec_of(rule).substr(spreading.size());
      continue;
    }
    const std::string spec = to_string(parse_partition_spec(spec_of(rule), mesh), mesh);
    if (!target.starts_with('%')) {
      lines.push_back(placed(target, spec, is_torch));
      continue;
    }
    const ConstraintSetup value = constraint_of(lowered, rule, mesh);
    lines.push_back(fmt::format("# x is what is now the {} of {}", to_string(value.shape),
                                value.source.empty() ? target : value.source));
    lines.push_back(
        is_torch ? placed("x", spec, true)
                 : fmt::format("x = jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P{}))",
                               spec));
  }
  if (!spread.empty()) add_spreading(spread, axes, is_torch, lines);
  if (!changes.donate.empty()) {
    const bool are_names = std::ranges::none_of(changes.donate, [](const std::string& name) {
      return contains_any(name, {".", "*"}) || is_digit(name.front());
    });
    lines.push_back(
        is_torch ? "# Update the state in place, and end the step with torch_xla.sync()."
        : are_names
            ? fmt::format("step = jax.jit(step, donate_argnames={})", quoted_tuple(changes.donate))
            : fmt::format("step = jax.jit(step, donate_argnums=...)  # those that hold {}",
                          join_words(changes.donate, "and")));
  }
  if (changes.grad_accum > 1 && is_torch) {
    lines.push_back(fmt::format("for part in batch.chunk({}, dim={}): ...; torch_xla.sync()",
                                changes.grad_accum, lowered.batch->seeds[0].number));
  } else if (changes.grad_accum > 1) {
    add_accumulation(lowered, changes.grad_accum, lines);
  }
  return lines;
}

}  // namespace hbmfit
