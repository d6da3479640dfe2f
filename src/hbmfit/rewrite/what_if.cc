#include "hbmfit/rewrite/what_if.h"

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/ir/shardings.h"
#include "hbmfit/rewrite/coupling.h"
#include "hbmfit/rewrite/microbatch.h"
#include "hbmfit/tensor/quoting.h"

namespace hbmfit {
namespace {

using namespace compiler;

template <typename Apply>
void under(std::string_view option, std::string_view value, Apply apply) {
  try {
    apply();
  } catch (const Error& error) {
    throw Error(fmt::format("{} '{}': {}", option, printable(value), error.what()));
  }
}

const BatchAxis& batch_of(const Lowered& lowered) {
  if (!lowered.batch) throw Error("the program has no argument with a batch");
  return *lowered.batch;
}

void note_guess(Changed& result, std::string doubt) {
  result.is_guessed = true;
  if (std::ranges::count(result.doubts, doubt) == 0) result.doubts.push_back(std::move(doubt));
}

void resize_batch(const Lowered& lowered, Graph& graph, std::int64_t to, std::int64_t from,
                  Changed& result) {
  const BatchAxis& batch = batch_of(lowered);
  std::string fixture = batch.fixture;
  if (const auto obstacle = resize(graph, batch.reach, to, from))
    fixture = place_of(lowered, graph[obstacle->node]) + " " + obstacle->reason;
  if (!fixture.empty()) {
    throw Error(fmt::format(
        "the batch, {} along {}, cannot be changed: {}. Lower the program again, or name "
        "another axis with --batch-axis",
        batch.size, batch.name, fixture));
  }

  if (!batch.doubt.empty())
    note_guess(result,
               fmt::format("The batch is taken to be {}, but {}. `--batch-axis` settles it.",
                           batch.name, batch.doubt));
  if (!batch.reach.guessed.empty()) {
    note_guess(result,
               fmt::format("{} cuts up the batch or hides its use, so a new trace may differ.",
                           place_of(lowered, graph[batch.reach.guessed.front()])));
  }
}

// Inside a shard_map, shapes are per device, and so follow the size of the axis.
void resize_manual(const Lowered& lowered, Changed& result, std::int32_t axis, std::int64_t size) {
  Graph& graph = result.graph;
  std::vector<Dimension> seeds;
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::to_local || ((graph[id].spec->manual >> axis) & 1U) == 0) continue;
    for (const AxisPart& part : graph[id].spec->parts) {
      if (part.axis == axis && part.dimension < std::ssize(graph[id].dims))
        seeds.push_back({id, part.dimension});
    }
  }
  if (seeds.empty()) return;
  const std::string name = axis_name(graph.signature.mesh, axis);
  const Reach reach = reach_of(graph, rules_of(graph), seeds, Edges::kept);
  if (const auto obstacle = resize(graph, reach, graph.signature.mesh.sizes[axis], size)) {
    throw Error(fmt::format(
        "a shard_map works on shards along '{}', and in it {} {}. Lower the program again", name,
        place_of(lowered, graph[obstacle->node]), obstacle->reason));
  }
  note_guess(
      result,
      fmt::format("A shard_map works on shards along '{}'. Those are resized, but what it derives "
                  "from the axis's size is not.",
                  name));
}

void change_mesh(const Lowered& lowered, Changed& result, const Mesh& mesh) {
  Signature& signature = result.graph.signature;
  const MeshSizes before = signature.mesh.sizes;
  for (std::int32_t axis = 0; axis < std::ssize(before); ++axis) {
    if (mesh.sizes[axis] != before[axis]) resize_manual(lowered, result, axis, mesh.sizes[axis]);
  }
  // Copies of the whole program, as pmap makes them, stay as many. Under GSPMD, a program whose
  // arguments are all replicated shows no mesh either, but its devices are the mesh's.
  const bool hides_mesh =
      before.empty() && std::ranges::any_of(result.graph.blocks[0].parameters, [&](Id id) {
        return result.graph[id].spec != nullptr;
      });
  signature.devices = (hides_mesh ? 1 : signature.devices / product(before)) * product(mesh.sizes);
  signature.mesh = mesh;
  for (const Id id : result.graph.blocks[0].parameters) {
    Node& argument = result.graph[id];
    if (before.empty() && argument.spec == nullptr) argument.spec = result.graph.arena->one(Spec{});
  }
}

const Spec* spec_of(const PartitionSpec& spec, Arena& arena) {
  std::vector<AxisPart> parts;
  for (std::int32_t d = 0; d < std::ssize(spec); ++d) {
    for (const std::size_t axis : spec[d]) parts.push_back({d, static_cast<std::int32_t>(axis)});
  }
  return arena.one(Spec{arena.keep<AxisPart>(parts)});
}

// Each axis that the array does not use yet goes on its largest dimension that it divides.
PartitionSpec spread_over(const Node& node, const Mesh& mesh, const PartitionSpec& axes) {
  PartitionSpec spec = partition_spec_of(node);
  const Atoms atoms(mesh);
  Sizes local = atoms.local(
      node.dims, atoms.of_spec(node.spec != nullptr ? *node.spec : Spec{}, node.dims.size()));
  for (const auto& group : axes) {
    for (const std::size_t axis : group) {
      std::optional<std::size_t> best;
      for (std::size_t d = 0; d < local.size(); ++d) {
        if (local[d] % mesh.sizes[axis] == 0 && (!best || local[d] > local[*best])) best = d;
      }
      const auto uses_it = [&](const auto& used) { return std::ranges::count(used, axis) > 0; };
      if (!best || std::ranges::any_of(spec, uses_it)) continue;
      spec[*best].push_back(axis);
      local[*best] /= mesh.sizes[axis];
    }
  }
  return spec;
}

const Spec* spec_for(Graph& graph, const Node& node, const ShardingRule& rule) {
  if (rule.spreads)
    return spec_of(spread_over(node, graph.signature.mesh, rule.spec), *graph.arena);
  if (rule.spec.size() > node.dims.size())
    throw Error(fmt::format("the spec is longer than the array's {}",
                            count_of(std::ssize(node.dims), "dimension")));
  return spec_of(rule.spec, *graph.arena);
}

bool can_be_constrained(const Node& node) {
  return node.results == 0 && node.op != Op::parameter && node.op != Op::element &&
         node.op != Op::to_local && node.op != Op::to_global;
}

// The argument's next value, or its gradient, is split as the argument is.
void shard_argument(const Lowered& lowered, Graph& graph, Id number, const ShardingRule& rule) {
  Node& argument = graph[graph.blocks[0].parameters[number]];
  argument.spec = spec_for(graph, argument, rule);
  const Id result = lowered.results_alike[number];
  if (result == no_id) return;
  Id id = graph.blocks[0].results[result];
  if (!same(graph[id].dims, argument.dims)) return;
  if (can_be_constrained(graph[id])) graph[id].spec = argument.spec;
  for (; (graph[id].op == Op::constraint || graph[id].op == Op::reshape) &&
         same(graph[id].dims, argument.dims);
       id = graph[id].operands[0]) {
    if (graph[id].op == Op::constraint) graph[id].spec = argument.spec;
  }
}

void shard(const Lowered& lowered, Graph& graph, const ShardingRule& rule) {
  for (const Id id : rule.target.ids) {
    if (rule.is_constraint) {
      graph[id].spec = spec_for(graph, graph[id], rule);
    } else {
      shard_argument(lowered, graph, id, rule);
    }
  }
}

constexpr std::string_view spreading = "largest";

// As parse_sharding_rule() reads it.
std::string text_of(const ShardingRule& rule, const Mesh& mesh) {
  if (!rule.spreads) return rule.target.name + '=' + to_string(rule.spec, mesh);
  std::vector<std::string> axes;
  for (const auto& group : rule.spec) {
    const std::string name = axis_name(mesh, group.front());
    axes.push_back(is_identifier(name) ? name : python_string(name));
  }
  return fmt::format("{}={}({})", rule.target.name, spreading, join(axes, ","));
}

// JAX refuses an argument that its sharding does not divide.
void check_division(const Lowered& lowered, const Graph& graph) {
  const Atoms atoms(graph.signature.mesh);
  for (const Id id : graph.blocks[0].parameters) {
    const Node& node = graph[id];
    if (node.spec == nullptr) continue;
    const std::vector<Split> splits = atoms.of_spec(*node.spec, node.dims.size());
    for (std::size_t d = 0; d < splits.size(); ++d) {
      if (node.dims[d] % atoms.ways(splits[d]) == 0) continue;
      throw Error(
          fmt::format("dimension {} of {} would be {}, which {} devices along {} do not divide", d,
                      lowered.arguments[node.number].path, node.dims[d], atoms.ways(splits[d]),
                      to_string({partition_spec_of(node)[d]}, graph.signature.mesh)));
    }
  }
}

}  // namespace

PartitionSpec partition_spec_of(const Node& node) {
  PartitionSpec spec(node.dims.size());
  for (const AxisPart& part :
       node.spec != nullptr ? node.spec->parts : std::span<const AxisPart>()) {
    if (part.dimension < std::ssize(spec)) spec[part.dimension].push_back(part.axis);
  }
  return spec;
}

std::vector<std::string> names_of(std::span<const Selection> selections) {
  std::vector<std::string> names(selections.size());
  std::ranges::transform(selections, names.begin(), &Selection::name);
  return names;
}

Selection values_called(const Graph& graph, std::string_view name) {
  Selection values{fmt::format("%{}", name)};
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].source != nullptr && graph[id].source->name == name &&
        can_be_constrained(graph[id]))
      values.ids.push_back(id);
  }
  return values;
}

ShardingRule parse_sharding_rule(const Lowered& lowered, const Mesh& mesh, std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string_view::npos) throw Error("expected ARG=SPEC, such as x=(data,None)");
  const std::string_view name = trim(text.substr(0, equals));
  const std::string_view spec = trim(text.substr(equals + 1));
  ShardingRule rule{.target = name.starts_with('%')
                                  ? values_called(lowered.graph, name.substr(1))
                                  : Selection{std::string(name), arguments_called(lowered, name)},
                    .spreads = spec.starts_with(spreading) &&
                               trim(spec.substr(spreading.size())).starts_with('('),
                    .is_constraint = name.starts_with('%')};
  if (rule.target.ids.empty())
    throw Error("the program has no value of that name; `hbmfit hlo` lists them");
  if (!rule.spreads) {
    rule.spec = parse_partition_spec(spec, mesh);
    return rule;
  }
  for (const auto& group : parse_partition_spec(spec.substr(spreading.size()), mesh)) {
    for (const std::size_t axis : group) rule.spec.push_back({axis});
  }
  return rule;
}

std::uint32_t used_axes(const Graph& graph) {
  std::uint32_t used = 0;
  for (const Node& node : graph.nodes) {
    if (node.spec == nullptr) continue;
    for (const AxisPart& part : node.spec->parts) used |= 1U << part.axis;
  }
  return used;
}

Mesh mesh_for(const Lowered& lowered, const Mesh& wanted) {
  Mesh mesh = lowered.graph.signature.mesh;
  if (!mesh.sizes.empty() && (wanted.names.empty() || mesh.names.empty())) {
    if (wanted.sizes.size() != mesh.sizes.size())
      throw Error(fmt::format("the program's mesh is {}, so give a size for each of its axes",
                              to_string(mesh)));
    return {wanted.sizes, wanted.names.empty() ? mesh.names : wanted.names};
  }
  if (mesh.sizes.empty()) return wanted;
  std::ranges::fill(mesh.sizes, 1);
  for (std::size_t i = 0; i < wanted.sizes.size(); ++i) {
    const auto found = std::ranges::find(mesh.names, wanted.names[i]);
    if (found == mesh.names.end()) {
      mesh.names.push_back(wanted.names[i]);
      mesh.sizes.push_back(wanted.sizes[i]);
    } else {
      mesh.sizes[found - mesh.names.begin()] = wanted.sizes[i];
    }
  }
  if (mesh.sizes.size() > 32) throw Error("a mesh has at most 32 axes");
  return mesh;
}

Changed changed(const Lowered& lowered, const ProgramChanges& changes) {
  Changed result{fork(lowered.graph)};
  Graph& graph = result.graph;
  const std::int64_t batch = changes.batch.value_or(lowered.batch ? lowered.batch->size : 1);
  const bool resizes = changes.batch && (!lowered.batch || batch != lowered.batch->size);
  const bool remeshes = changes.mesh && *changes.mesh != graph.signature.mesh;
  if (resizes) {
    under("--batch", std::to_string(batch),
          [&] { resize_batch(lowered, graph, batch, batch_of(lowered).size, result); });
  }
  if (remeshes)
    under("--mesh", to_string(*changes.mesh), [&] { change_mesh(lowered, result, *changes.mesh); });
  for (const Selection& arguments : changes.donate) {
    for (const Id number : arguments.ids) graph.signature.donors[number] = true;
  }
  for (const ShardingRule& rule : changes.shard) {
    if (graph.signature.mesh.sizes.empty() && !std::ranges::all_of(rule.spec, std::ranges::empty))
      throw Error("--shard: the program has no mesh; give --mesh");
    under("--shard", text_of(rule, graph.signature.mesh), [&] { shard(lowered, graph, rule); });
  }
  if (std::ranges::any_of(changes.shard, &ShardingRule::is_constraint))
    note_guess(result,
               "Around a new constraint, the compiler may move more data than is modelled.");
  if (resizes || remeshes || !changes.shard.empty()) check_division(lowered, graph);

  if (changes.grad_accum > 1) {
    under("--grad-accum", std::to_string(changes.grad_accum), [&] {
      if (batch % changes.grad_accum != 0)
        throw Error(fmt::format("it does not divide the batch of {}", batch));
      const BatchAxis& axis = batch_of(lowered);
      if (find_pairing(graph, axis.reach))
        throw Error(axis.coupling + ", so the batch cannot be taken in parts");
      if (!axis.coupling.empty())
        result.doubts.push_back(
            fmt::format("Taking the batch in parts changes the result: {}.", axis.coupling));
      Graph part = fork(graph);
      resize_batch(lowered, part, 1, changes.grad_accum, result);
      check_division(lowered, part);
      graph = in_microbatches(graph, part, lowered.batch->reach, changes.grad_accum);
    });
  }
  return result;
}

std::vector<std::string> as_arguments(const ProgramChanges& changes, const Mesh& own) {
  std::vector<std::string> words;
  const auto add = [&](std::string_view option, std::string value) {
    words.emplace_back(option);
    words.push_back(std::move(value));
  };
  if (changes.mesh) add("--mesh", to_string(*changes.mesh));
  if (changes.batch) add("--batch", std::to_string(*changes.batch));
  if (changes.grad_accum > 1) add("--grad-accum", std::to_string(changes.grad_accum));
  if (!changes.donate.empty()) add("--donate", join(names_of(changes.donate), ","));
  for (const ShardingRule& rule : changes.shard)
    add("--shard", text_of(rule, changes.mesh.value_or(own)));
  return words;
}

}  // namespace hbmfit
