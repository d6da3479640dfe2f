#include "hbmfit/estimate/gpu_risks.h"

#include <set>

#include "hbmfit/xla/passes.h"
#include "hbmfit/xla/schedule/occupancy.h"
#include "hbmfit/xla/spmd/partition.h"

namespace hbmfit {
namespace {

using namespace compiler;

double elements_of(const Node& node) { return static_cast<double>(elements(node.dims)); }

// The largest temporary that has a buffer of its own.
double largest_temporary(const Graph& graph) {
  std::set<Id> results;
  for (const Id id : graph.blocks[0].results) results.insert(storage_of(graph, id));
  double most = 0;
  for (const Block& block : graph.blocks) {
    for (const Id id : block.nodes) {
      const Node& node = graph[id];
      if (buffer_of(graph, id) == id && !results.contains(id) && node.op != Op::parameter &&
          !node.on_host && node.results == 0)
        most = std::max(most, bytes_of(node));
    }
  }
  return most;
}

// A solver takes its matrix by columns and a product takes it by rows, so XLA may keep both, from
// the factorisation until its gradient.
double solved_matrices(const Graph& graph) {
  constexpr double copies = 1.5;
  double most = 0;
  for (const Node& node : graph.nodes) {
    if (node.op == Op::solve) most = std::max(most, bytes_of(graph[node.operands[0]]));
  }
  return copies * most;
}

// A sampler that rejects, such as the gamma's, splits a key for each element. We take the hash for
// one operation, but XLA may cut a kernel inside it, and write out both its words.
double split_keys(const Graph& graph) {
  constexpr double most_parts = 4;  // that a key is split into
  double most = 0;
  for (const Node& node : graph.nodes) {
    if (node.opcode != "threefry" || node.op != Op::elementwise) continue;
    const Node& key = graph[node.operands[0]];
    const Node& keys = key.op == Op::broadcast ? graph[key.operands[0]] : key;
    if (most_parts * elements_of(keys) >= elements_of(node))
      most = std::max(most, 2 * bytes_of(node));
  }
  return most;
}

// The whole results of the FFTs whose operands are sharded.
double sharded_transforms(const Compilation& compilation) {
  const Graph& whole = compilation.whole;
  double bytes = 0;
  for (const Node& node : whole.nodes) {
    if (node.op == Op::fft &&
        union_of(splits_of(whole, compilation.shardings, node.operands[0])) != 0)
      bytes += bytes_of(node);
  }
  return bytes;
}

// An all-reduce that has no work to hide behind is made synchronous. From JAX 0.12, it may then
// write its result beside its operand.
double exposed_sum(const Graph& graph) {
  double most = 0;
  for (const Block& block : graph.blocks) {
    for (std::size_t at = 1; at < block.nodes.size(); ++at) {
      const Id start = owner_of(graph, block.nodes[at - 1]);
      if (graph[start].op == Op::all_reduce && graph[block.nodes[at]].op == Op::done)
        most = std::max(most, moved_bytes(graph, start));
    }
  }
  return most;
}

// What each loop's body hands to its next pass.
std::vector<Id> next_states(const Graph& graph) {
  std::vector<Id> states;
  for (const Node& loop : graph.nodes) {
    if (loop.op != Op::loop) continue;
    const std::vector<Id>& results = graph.blocks[loop.blocks[1]].results;
    states.insert(states.end(), results.begin(), results.end());
  }
  return states;
}

// The largest array that a loop makes anew in each pass, as a simulation does its field. Where its
// layout or its last kernel differs from ours, the old and the new one exist together.
double renewed_state(const Graph& graph) {
  double most = 0;
  for (const Id state : next_states(graph)) {
    const Node& made = graph[buffer_of(graph, state)];
    if (made.op != Op::parameter && !made.on_host) most = std::max(most, bytes_of(made));
  }
  return most;
}

// The largest factor that a loop makes for a product which it adds to a sum in place. Nothing in
// the pass waits for that product, so XLA may leave it until last, and keep the factor until then.
double late_factor(const Graph& graph) {
  double most = 0;
  for (const Id state : next_states(graph)) {
    const Node& product = graph[owner_of(graph, state)];
    if (product.op != Op::dot || graph[state].overwrites == no_id) continue;
    for (const Id factor : product.operands.first(2)) {
      if (graph[storage_of(graph, factor)].op != Op::parameter)
        most = std::max(most, bytes_of(graph[factor]));
    }
  }
  return most;
}

// XLA makes a long running sum in blocks of 16, and keeps their totals twice over.
double block_totals(const Graph& graph) {
  constexpr double share = 2.0 / 15;  // 1/16 + 1/256 + ... is 1/15
  double most = 0;
  for (const Node& node : graph.nodes) {
    if (node.op == Op::reduce_window && node.axes.size() == 1 &&
        has(node.dims, node.detail->window_size))
      most = std::max(most, share * bytes_of(node));
  }
  return most;
}

// XLA multiplies FP8 as it is only on Ada and later, and only if it is told CUDA's version, which a
// compile for an absent device may leave out. Otherwise it copies both operands in 16 bits.
double widened_fp8(const Graph& graph) {
  double most = 0;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::dot) continue;
    const Node& lhs = graph[node.operands[0]];
    if (lhs.type.bits != 8 || !is_floating(lhs.type)) continue;
    const double copies = has_several_passes(node) ? 4 : 2;  // there are then two parts of each
    most = std::max(
        most, copies * (bytes_of(lhs) + bytes_of(graph[node.operands[1]])) + 2 * elements_of(node));
  }
  return most;
}

}  // namespace

void add_gpu_risks(const Compilation& compilation, const Machine& machine,
                   Uncertainty& uncertainty) {
  // The passes were compared with the newest XLA's on Hopper. For an A100, one program in five
  // differed by more than a tenth, and some differ as much under an older release.
  constexpr double of_others = 0.25;
  if (!machine.costs->is_hopper || machine.is_before_0_12) uncertainty.risk += of_others;
  if (const double gathered = machine.is_before_0_12 ? sharded_transforms(compilation) : 0;
      gathered > 0) {
    uncertainty.extra += gathered;
    uncertainty.doubts.emplace_back(
        "Before JAX 0.12, XLA gathers the whole of a sharded FFT, even along the batch. Inside "
        "`jax.shard_map` over the batch, each device would take only its own part.");
  }
  const Graph& graph = compilation.scheduled;
  const double peak = compilation.least_peak;
  // Where a long formula outgrows a kernel, the smallest difference moves the cut.
  const double cut = compilation.close_calls.cut_bytes;
  uncertainty.extra +=
      widened_fp8(graph) + block_totals(graph) + solved_matrices(graph) + std::min(2 * cut, peak);
  // Collectives may overlap less than we have them do, or a little more.
  const double overlapping = std::max(compilation.final_peak.value_or(peak) - peak, 0.0);
  uncertainty.extra += overlapping / 4;
  uncertainty.spared = overlapping / 2 + std::min(cut, peak / 2);
  uncertainty.largest = largest_temporary(graph);
  uncertainty.added = std::max({exposed_sum(graph), renewed_state(graph), late_factor(graph),
                                split_keys(graph), compilation.close_calls.repeated_bytes});
  uncertainty.live_peak = peak - compilation.recomputed;
}

}  // namespace hbmfit
