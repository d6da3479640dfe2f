#include "hbmfit/plan/range.h"

#include <set>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/transform/compiler/occupancy.h"
#include "hbmfit/transform/compiler/partition.h"

namespace hbmfit {
namespace {

using compiler::Graph;
using compiler::Node;
using compiler::Op;

// As shares of the bytes that they apply to.
struct Spread {
  double under;
  double over;
};

constexpr Spread of_carried = {0.06, 0.08};
constexpr double per_doubt = 0.15;
// Of the total, above it: temporaries that we lodge in results, the compiler may not.
constexpr double least_over = 0.01;

Spread of_chosen(Backend backend) {
  if (backend == Backend::gpu) return {0.27, 0.35};
  return backend == Backend::tpu ? Spread{0.28, 0.4} : Spread{0.5, 1.5};
}

// By the nest of loops that carries most.
double carried_bytes(const Graph& graph) {
  std::vector<double> most(graph.blocks.size());
  for (std::size_t b = graph.blocks.size(); b-- > 0;) {
    for (const Id id : graph.blocks[b].nodes) {
      if (graph[id].op != Op::loop) continue;
      std::set<Id> buffers;
      for (const Id operand : graph[id].operands) buffers.insert(buffer_of(graph, operand));
      double bytes = most[graph[id].blocks[1]];
      for (const Id buffer : buffers)
        bytes += graph[buffer].op == Op::parameter || graph[buffer].on_host
                     ? 0
                     : bytes_of(graph[buffer]);
      most[b] = std::max(most[b], bytes);
    }
  }
  return most[0];
}

// A TPU moves whole rows of 128 lanes, so the slices of a gather or scatter may be padded to that.
double lane_padding(const Graph& graph) {
  constexpr double lanes = 128;
  double most = 0;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::gather && node.op != Op::scatter) continue;
    const Node& slices = node.op == Op::gather ? node : graph[node.operands.back()];
    const compiler::Sizes kept = compiler::longer_than_one(slices.dims);
    if (kept.size() >= 2)
      most = std::max(
          most, bytes_of(slices) * (lanes / static_cast<double>(slices.dims[kept.back()]) - 1));
  }
  return most;
}

// A CPU may sum all the gradients in one collective, which keeps each until the last is made and
// writes its results beside them.
double combined_sums(const Graph& graph) {
  double bytes = 0;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::all_reduce) continue;
    for (const Id operand : node.operands) bytes += 2 * bytes_of(graph[operand]);
  }
  return bytes;
}

// No constraint helps here, so the finding on replicated values does not cover it.
void note_gathering(const compiler::Compilation& compilation, Uncertainty& uncertainty) {
  const Graph& whole = compilation.whole;
  for (const Node& node : whole.nodes) {
    if (!is_never_split(whole, compilation.shardings, node) ||
        compiler::union_of(splits_of(whole, compilation.shardings, node.operands[0])) == 0)
      continue;
    uncertainty.doubts.push_back(fmt::format(
        "XLA cannot split {}, even along the batch, so every device gathers the whole array and "
        "computes all of it. Inside `jax.shard_map`, each would take only its own part.",
        node.op == Op::fft     ? "an FFT"
        : node.op == Op::top_k ? "a top-k that is sharded as this one is"
                               : "a grouped convolution"));
    return;
  }
}

void doubt_tpu(const Graph& graph, Uncertainty& uncertainty) {
  constexpr double noticeable = 1 << 30;
  const auto has_window = [](const Node& node) {
    return node.op == Op::convolution && node.detail->window_size > 1;
  };
  if (std::ranges::count_if(graph.nodes, has_window) > 2) {
    uncertainty.risk += 2.5;
    uncertainty.doubts.emplace_back(
        "A TPU's compiler reshapes and pads convolutions in ways that are not modelled, and may "
        "need several times as much.");
  }
  if (const double padding = lane_padding(graph); padding > noticeable) {
    uncertainty.extra += padding;
    uncertainty.doubts.push_back(
        fmt::format("A gather or scatter has narrow rows, which a TPU may pad by {}.",
                    to_string(scale({1}, padding))));
  }
}

}  // namespace

Uncertainty uncertainty_of(const compiler::Compilation& compilation, Backend backend,
                           std::vector<std::string> doubts) {
  Uncertainty uncertainty{.backend = backend,
                          .carried = carried_bytes(compilation.scheduled),
                          .extra = compilation.unknown_bytes + compilation.recomputed / 2,
                          .doubts = std::move(doubts)};
  if (!compilation.unknown.empty()) {
    uncertainty.doubts.push_back(fmt::format(
        "There is no rule for {}, so {} arrays are taken to be whole on every device.",
        join_words(compilation.unknown, "or"), compilation.unknown.size() == 1 ? "its" : "their"));
  }
  uncertainty.widening = per_doubt * static_cast<double>(uncertainty.doubts.size());
  if (compilation.follows_gspmd) {
    uncertainty.risk += 1;
    uncertainty.doubts.emplace_back(
        "It is sharded for GSPMD along several axes. We spread shardings as Shardy does, and GSPMD "
        "may leave more whole.");
  }
  note_gathering(compilation, uncertainty);
  if (backend == Backend::tpu) doubt_tpu(compilation.scheduled, uncertainty);
  if (backend == Backend::cpu) uncertainty.extra += combined_sums(compilation.scheduled);
  return uncertainty;
}

void add_range(const Uncertainty& uncertainty, ProgramTotals& totals) {
  const auto all = static_cast<double>(totals.temporaries->count);
  const double carried = std::min(uncertainty.carried, all);
  const double chosen = all - carried;
  const Spread spread = of_chosen(uncertainty.backend);

  const double either_way = uncertainty.widening * all;
  totals.basis = Basis::estimated;
  totals.slack = {};
  const double avoidable = std::min(uncertainty.avoidable, chosen);
  totals.under = scale({1}, std::min(of_carried.under * carried + avoidable +
                                         spread.under * (chosen - avoidable) + either_way,
                                     all));
  totals.over = scale({1}, of_carried.over * carried + (spread.over + uncertainty.risk) * chosen +
                               either_way + uncertainty.extra);
  totals.over = std::max(totals.over, scale(totals.total, least_over));
}

}  // namespace hbmfit
