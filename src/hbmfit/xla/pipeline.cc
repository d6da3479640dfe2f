#include "hbmfit/xla/pipeline.h"

#include <array>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/naming.h"
#include "hbmfit/base/text.h"
#include "hbmfit/ir/opaque.h"
#include "hbmfit/ir/text.h"
#include "hbmfit/ir/verify.h"
#include "hbmfit/xla/passes.h"
#include "hbmfit/xla/schedule/occupancy.h"
#include "hbmfit/xla/simplify/simplify.h"
#include "hbmfit/xla/spmd/partition.h"

namespace hbmfit::compiler {
namespace {

// A kernel that declares its memory is in doubt only if it has no rule and its arrays are sharded.
void note_unknown(const Rules& rules, Compilation& out) {
  constexpr double negligible = 1 << 20;
  const Graph& graph = out.whole;
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op != Op::kernel) continue;
    const bool is_declared = declares_its_memory(node);
    if (is_declared && rules.of_node[id] != no_id) continue;
    std::vector<Id> arrays(node.operands.begin(), node.operands.end());
    for (Id i = 0; i < result_count(node); ++i) arrays.push_back(result_of(graph, id, i));
    double bytes = 0;
    bool is_sharded = false;
    for (const Id array : arrays) {
      bytes += bytes_of(graph[array]);
      is_sharded = is_sharded || union_of(splits_of(graph, out.shardings, array)) != 0;
    }
    if (is_declared && (!is_sharded || bytes < negligible)) continue;
    const std::string name(kernel_name(node));
    if (takes_whole_arrays(node)) {
      out.gathering_kernel = name;
      continue;
    }
    if (std::ranges::count(out.unknown, name) == 0) out.unknown.push_back(name);
    if (bytes >= negligible) out.unknown_bytes = std::max(out.unknown_bytes, bytes);
  }
}

// Whether anything takes from a loop what the loop never changes.
bool reads_invariant(const Graph& graph) {
  const auto is_passed_through = [&](Id id) { return origin_of(graph, id) != id; };
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return std::ranges::any_of(node.operands, is_passed_through);
  });
}

bool uses_host(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.on_host || node.op == Op::to_host || node.op == Op::to_device;
  });
}

bool has(const Graph& graph, Op op) {
  return std::ranges::find(graph.nodes, op, &Node::op) != graph.nodes.end();
}

// One compilation while its passes run. Each takes `out.scheduled`, and leaves its result there.
struct Run {
  const Machine& machine;
  Compilation& out;
  const Graph* given = nullptr;  // the first pass reads this instead, which spares a copy
};

void run_passes(Run run, std::string_view first, std::string_view last);

void simplify(Run run) {
  // The first round shows which parts of a loop's state never change.
  Graph whole = simplified(run.given != nullptr ? *run.given : run.out.scheduled);
  const bool has_folded = run.machine.backend == Backend::gpu && fold_scatter_sums(whole);
  const bool sinks_generated = run.machine.backend == Backend::tpu && whole.blocks.size() > 1;
  const bool goes_on = has_folded || sinks_generated || reads_invariant(whole);
  run.out.scheduled = goes_on ? simplified(whole, sinks_generated) : std::move(whole);
}

void partition(Run run) {
  Compilation& out = run.out;
  out.whole = std::move(out.scheduled);
  const Rules rules = rules_of(out.whole);
  out.shardings = propagate(out.whole, rules);
  out.scheduled = partitioned(out.whole, rules, out.shardings);
  note_unknown(rules, out);
  const Signature& signature = out.whole.signature;
  out.follows_gspmd = signature.is_for_gspmd && signature.mesh.sizes.size() > 1;
}

// Each round shows more to be alike: a loop's inputs, what it saves, what the next one reads.
void merge_loop_state(Run run) {
  constexpr int most_rounds = 4;
  for (int round = 0; round < most_rounds && merge_repeated_state(run.out.scheduled); ++round)
    run.out.scheduled = simplified(run.out.scheduled);
}

// The peak of another form of the program, which is only made to bound the range.
double least_peak_of(const Graph& kernels, Machine machine) {
  Compilation other{.scheduled = Rewriter(kernels).run()};
  machine.after_pass = nullptr;
  run_passes({machine, other}, "widen-floats", "schedule");
  return other.least_peak;
}

void choose_kernels(Run run) {
  Graph local = std::move(run.out.scheduled);
  if (run.machine.backend != Backend::gpu) {
    run.out.scheduled = Rewriter(local).run();
    if (run.machine.backend == Backend::cpu)
      run.out.worst_peak = least_peak_of(at_worst_on_cpu(local), run.machine);
    return;
  }
  run.out.scheduled = std::ranges::any_of(local.nodes, has_several_passes)
                          ? with_library_calls(with_passes_split(local))
                          : with_library_calls(local);
  if (has(local, Op::dot)) run.out.with_plain_products = std::move(local);
}

void widen_floats(Run run) {
  if (std::ranges::any_of(run.out.scheduled.nodes, is_computed_in_f32))
    run.out.scheduled = with_floats_widened(run.out.scheduled);
}

void overlap_collectives(Run run) {
  run.out.final_peak = hide_collectives(run.out.scheduled, run.machine, run.out.least_peak);
}

void rematerialise_past_room(Run run) {
  Compilation& out = run.out;
  const std::optional<double> room = room_of(out.scheduled, run.machine);
  if (room && (!out.final_peak || *out.final_peak > *room))
    out.recomputed = rematerialise(out.scheduled, run.machine, *room);
}

// For the passes that make a new graph of the old one, if it has such an operation.
template <Graph (*pass)(const Graph&), Op op>
void where_it_has(Run run) {
  if (has(run.out.scheduled, op)) run.out.scheduled = pass(run.out.scheduled);
}

struct Pass {
  std::string_view name;
  void (*run)(Run);
  std::optional<Backend> only_on{};
};

// xla/passes.h says what each does.
constexpr auto passes = std::to_array<Pass>({
    {"simplify", simplify},
    {"partition", partition},
    {"expand", [](Run r) { r.out.scheduled = expanded(r.out.scheduled, r.machine); }},
    {"merge-loop-state", merge_loop_state},
    {"fuse-convolutions", where_it_has<with_convolution_epilogues, Op::convolution>, Backend::gpu},
    {"pad-convolutions", where_it_has<with_padded_convolutions, Op::convolution>, Backend::gpu},
    {"narrow", [](Run r) { r.out.scheduled = narrowed(Rewriter(r.out.scheduled).run()); },
     Backend::tpu},
    {"assign-layouts", [](Run r) { r.out.scheduled = laid_out(r.out.scheduled); }, Backend::gpu},
    {"expand-pooling", where_it_has<with_pooling_expanded, Op::select_and_scatter>, Backend::gpu},
    {"offload",
     [](Run r) {
       if (uses_host(r.out.scheduled)) r.out.scheduled = offloaded(r.out.scheduled);
     }},
    {"choose-kernels", choose_kernels},
    {"widen-floats", widen_floats, Backend::gpu},
    {"fuse", [](Run r) { r.out.close_calls = fuse(r.out.scheduled, r.machine); }},
    {"combine-collectives", [](Run r) { combine_collectives(r.out.scheduled); }, Backend::gpu},
    {"pair-donations", [](Run r) { pair_donations(r.out.scheduled); }},
    {"protect-operands",
     [](Run r) { insert_copies(r.out.scheduled, Order::open, r.machine.backend); }},
    {"schedule", [](Run r) { r.out.least_peak = keep_memory_low(r.out.scheduled, r.machine); }},
    {"overlap-collectives", overlap_collectives},
    {"rematerialise", rematerialise_past_room},
    {"insert-copies",
     [](Run r) { insert_copies(r.out.scheduled, Order::final, r.machine.backend); }},
});

const Pass* pass_called(std::string_view name) {
  const auto* const found = std::ranges::find(passes, name, &Pass::name);
  if (found == passes.end())
    throw Error(fmt::format("there is no pass '{}'; there are {}", printable(name),
                            join(pass_names(), ", ")));
  return found;
}

void run_passes(Run run, std::string_view first, std::string_view last) {
  for (const Pass& pass : std::span(pass_called(first), pass_called(last) + 1)) {
    if (pass.only_on.value_or(run.machine.backend) != run.machine.backend) continue;
    pass.run(run);
    if (run.machine.after_pass) run.machine.after_pass(pass.name, run.out.scheduled);
  }
}

}  // namespace

std::vector<std::string> pass_names() {
  std::vector<std::string> names(passes.size());
  std::ranges::transform(passes, names.begin(), &Pass::name);
  return names;
}

Graph after_passes(Graph graph, const Machine& machine, std::string_view first,
                   std::string_view last) {
  Compilation out{.scheduled = std::move(graph)};
  run_passes({machine, out}, first, last);
  return std::move(out.scheduled);
}

std::string dump_of_passes(Graph graph, Machine machine, std::string_view name) {
  const Pass& last = name == "all" ? passes.back() : *pass_called(name);
  if (last.only_on.value_or(machine.backend) != machine.backend)
    throw Error(fmt::format("the pass '{}' is not run for this hardware", name));
  std::string text;
  machine.after_pass = [&](std::string_view pass, const Graph& after) {
    naming(fmt::format("after {}", pass),
           [&] { verify(after, pass == "simplify" ? Form::written : Form::lowered); });
    if (name == "all") text += fmt::format("{}==== {}\n", text.empty() ? "" : "\n", pass);
    if (name == "all" || name == pass) text += to_string(after, Comments::sources);
  };
  after_passes(std::move(graph), machine, passes.front().name, last.name);
  return text;
}

Compilation begin_compiling(const Graph& graph, const Machine& machine) {
  Compilation out;
  run_passes({machine, out, &graph}, "simplify", "schedule");
  return out;
}

void finish_compiling(Compilation& compilation, const Machine& machine) {
  run_passes({machine, compilation}, "overlap-collectives", "insert-copies");
}

std::optional<double> peak_with_triton(const Compilation& compilation, const Machine& machine) {
  if (!compilation.with_plain_products) return std::nullopt;
  return least_peak_of(with_triton_products(*compilation.with_plain_products), machine);
}

}  // namespace hbmfit::compiler
