#include "hbmfit/estimate/range.h"

#include <set>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/estimate/gpu_risks.h"
#include "hbmfit/xla/passes.h"
#include "hbmfit/xla/schedule/occupancy.h"
#include "hbmfit/xla/spmd/partition.h"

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

// Of the total, above it: temporaries that we place in results, the compiler may not.
constexpr double least_over = 0.01;
// Of the temporaries, on both sides, where a change rests on a guess at what a new trace would
// give.
constexpr double of_guess = 0.15;

// On a GPU most of the error is a whole array more or less, which is allowed for apart.
Spread of_chosen(Backend backend) {
  if (backend == Backend::gpu) return {0.07, 0.045};
  return backend == Backend::tpu ? Spread{0.28, 0.4} : Spread{0.5, 0.6};
}

Spread of_carried(Backend backend) {
  return backend == Backend::gpu ? Spread{0.02, 0.02} : Spread{0.06, 0.08};
}

// Shares of the largest array, and the most that they come to as shares of the total.
constexpr Spread of_largest = {0.3, 1};
constexpr Spread most_for_largest = {0.02, 0.23};

double count_of(const Node& node) { return static_cast<double>(compiler::elements(node.dims)); }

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

// A CPU may sum all the gradients in one collective, in 32 bits, which keeps each until the last is
// made and writes its results beside them.
double combined_sums(const Graph& graph) {
  constexpr double f32_bytes = 4;
  double bytes = 0;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::all_reduce) continue;
    bytes += 2 * std::max(bytes_of(node), f32_bytes * count_of(node));
  }
  return bytes;
}

// A CPU's library may fuse a product that widens, such as attention's scores, with what follows it
// up to the next product, and then keeps none of those arrays. It cannot if a gradient reads them.
double fusible_scores(const Graph& graph, const compiler::Block& block) {
  constexpr double widening = 4;
  std::set<Id> scores;
  double bytes = 0;
  int unread = 0;
  for (const Id id : block.nodes) {
    const Node& node = graph[id];
    const Node& owner = graph[owner_of(graph, id)];
    const auto is_scores = [&](Id operand) { return scores.contains(operand); };
    const auto is_narrow = [&](Id operand) {
      return widening * count_of(graph[operand]) < count_of(node);
    };
    const auto source = std::ranges::find_if(owner.operands, is_scores);
    const bool reads = source != owner.operands.end();
    if (node.op == Op::dot && reads) --unread;
    if (node.op == Op::dot ? reads || !std::ranges::all_of(node.operands, is_narrow)
                           : !reads || count_of(node) != count_of(graph[*source]))
      continue;
    if (node.op == Op::dot) ++unread;
    scores.insert(id);
    bytes += node.op == Op::reshape ? 0 : bytes_of(node);
  }
  return unread == 0 ? bytes : 0;
}

void doubt_cpu(const compiler::Compilation& compilation, Uncertainty& uncertainty) {
  const Graph& graph = compilation.scheduled;
  const double added = std::max(compilation.worst_peak - compilation.least_peak, 0.0);
  uncertainty.extra += added * (1 + of_chosen(Backend::cpu).over) + combined_sums(graph);
  for (const compiler::Block& block : graph.blocks)
    uncertainty.avoidable = std::max(uncertainty.avoidable, fusible_scores(graph, block));
}

// What XLA gathers whole, in the words that follow "cannot split". Empty if there is none.
std::string gathered_operation(const compiler::Compilation& compilation) {
  const Graph& whole = compilation.whole;
  for (const Node& node : whole.nodes) {
    if (const auto ragged = gathered_dimension(node);
        ragged && splits_of(whole, compilation.shardings, node.operands[0])[*ragged] != 0)
      return "the rows of a ragged product";
    if (!is_never_split(whole, compilation.shardings, node) ||
        compiler::union_of(splits_of(whole, compilation.shardings, node.operands[0])) == 0)
      continue;
    if (node.op == Op::fft) return "an FFT that is sharded along a dimension which it transforms";
    return node.op == Op::top_k ? "a top-k that is sharded as this one is, even along the batch"
                                : "a grouped convolution, even along the batch";
  }
  return printable(compilation.gathering_kernel);
}

// No constraint helps here, so the finding on replicated values does not cover it.
void note_gathering(const compiler::Compilation& compilation, Uncertainty& uncertainty) {
  const std::string operation = gathered_operation(compilation);
  if (operation.empty()) return;
  uncertainty.doubts.push_back(fmt::format(
      "XLA cannot split {}, so every device gathers the whole array and computes all of it. Inside "
      "`jax.shard_map` over the batch, each would take only its own part.",
      operation));
}

Omission omission_of(const compiler::Compilation& compilation) {
  const bool is_one = compilation.unknown.size() == 1;
  return {
      .kind = Omission::Kind::unknown_operation,
      .what = fmt::format("There is no rule for {}, so {} taken to need {} arrays whole on every "
                          "device, and nothing else. Compile the program, and give hbmfit its "
                          "dump.",
                          printable(join_words(compilation.unknown, "or")),
                          is_one ? "it is" : "they are", is_one ? "its" : "their"),
      .may_need_less = compilation.unknown_bytes > 0};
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

Uncertainty uncertainty_of(const compiler::Compilation& compilation,
                           const compiler::Machine& machine, std::vector<std::string> doubts,
                           bool is_guessed) {
  const Backend backend = machine.backend;
  Uncertainty uncertainty{.backend = backend,
                          .carried = carried_bytes(compilation.scheduled),
                          .extra = compilation.unknown_bytes + compilation.recomputed / 2,
                          .doubts = std::move(doubts)};
  if (!compilation.unknown.empty()) uncertainty.omissions.push_back(omission_of(compilation));
  uncertainty.widening = is_guessed || !compilation.unknown.empty() ? of_guess : 0;
  if (compilation.follows_gspmd) {
    uncertainty.risk += 1;
    uncertainty.doubts.emplace_back(
        "It is sharded for GSPMD along several axes. We spread shardings as Shardy does, and GSPMD "
        "may leave more whole.");
  }
  note_gathering(compilation, uncertainty);
  if (backend == Backend::tpu) doubt_tpu(compilation.scheduled, uncertainty);
  if (backend == Backend::gpu) add_gpu_risks(compilation, machine, uncertainty);
  if (backend == Backend::cpu) doubt_cpu(compilation, uncertainty);
  return uncertainty;
}

void add_range(const Uncertainty& uncertainty, ProgramTotals& totals) {
  const auto all = static_cast<double>(totals.temporaries->count);
  const double carried = std::min(uncertainty.carried, all);
  const double chosen = all - carried;
  const Spread spread = of_chosen(uncertainty.backend);
  const Spread fixed = of_carried(uncertainty.backend);
  const auto total = static_cast<double>(totals.total.count);
  const double made = total - static_cast<double>(totals.arguments->count);
  const Spread largest = {
      std::min(of_largest.under * uncertainty.largest, most_for_largest.under * total),
      std::min(of_largest.over * uncertainty.largest, most_for_largest.over * total)};
  // Each of these is one array more for a moment, and they seldom meet. The last is what we place
  // in donated arguments.
  const double one_more = std::max({largest.over, uncertainty.added, uncertainty.live_peak - made});
  const double either_way = uncertainty.widening * all;
  const double avoidable = std::min(uncertainty.avoidable, chosen);

  totals.basis = Basis::estimated;
  totals.slack = {};
  const double usual = fixed.under * carried + spread.under * (chosen - avoidable) + largest.under +
                       uncertainty.spared;
  // On a GPU, `avoidable` takes every product to go to Triton, which is a far end in itself.
  const double less = uncertainty.backend == Backend::gpu
                          ? std::max(usual + spread.under * avoidable, avoidable)
                          : usual + avoidable;
  totals.under = scale({1}, std::min(less + either_way, all));
  totals.over = scale({1}, fixed.over * carried + (spread.over + uncertainty.risk) * chosen +
                               one_more + either_way + uncertainty.extra);
  totals.over =
      std::max({totals.over, scale(totals.total, least_over), scale({1}, uncertainty.least_above)});
}

}  // namespace hbmfit
