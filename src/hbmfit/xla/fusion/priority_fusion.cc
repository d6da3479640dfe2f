#include <cmath>
#include <numeric>
#include <queue>
#include <ranges>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "hbmfit/xla/fusion/fusion.h"
#include "hbmfit/xla/post_order.h"
#include "hbmfit/xla/schedule/occupancy.h"

namespace hbmfit::compiler {
namespace {

constexpr std::size_t most_operands = 94;  // with its result and that of the producer, 96
// A GPU's gains are rounded to about a nanosecond, as XLA's are, so that the age settles a tie.
constexpr double tick = 4096;
constexpr double largest_kernel = 10'000;

bool would_nest_reductions(const Kernel& a, const Kernel& b) {
  return a.has_real_reduction && b.has_real_reduction && !a.holds_rows && !b.holds_rows;
}

// Several arrays, or one array in several places.
bool reads_several(const Kernel& kernel) {
  return kernel.reads.size() > 1 || (!kernel.reads.empty() && kernel.reads[0].copies > 1);
}

// A running sum, product or extreme along the last dimension, of more than a few rows. A GPU writes
// its result out, where along another dimension it keeps only the total of each block.
bool runs_along_rows(const Node& node) {
  constexpr std::int64_t few_rows = 2;
  return node.op == Op::reduce_window && same(node.axes, Sizes{std::ssize(node.dims) - 1}) &&
         has(node.dims, node.detail->window_size) &&
         elements(node.dims) > few_rows * node.detail->window_size;
}

class PriorityFusion {
 public:
  PriorityFusion(const Graph& graph, const Machine& machine)
      : graph_(graph),
        machine_(machine),
        backend_(machine.backend),
        costs_(*machine.costs),
        room_(room_of(graph, machine)),
        out_{std::vector<Kernel>(graph.nodes.size()), std::vector<bool>(graph.nodes.size())},
        consumers_(graph.nodes.size()),
        pins_(graph.nodes.size()),
        slices_(graph.nodes.size()),
        kept_(graph.nodes.size()),
        viewed_(graph.nodes.size()),
        refused_(graph.nodes.size()),
        times_(graph.nodes.size()),
        queued_(graph.nodes.size()),
        passed_over_(graph.nodes.size()),
        age_(graph.nodes.size()) {}

  Fusions run() {
    std::iota(age_.begin(), age_.end(), 0);
    if (backend_ == Backend::gpu) {
      Id next = 0;
      for (const Block& block : graph_.blocks) {
        for (const Id id : post_order_of(graph_, block)) age_[id] = next++;
      }
    }
    for (const Block& block : graph_.blocks) {
      for (const Id id : block.results) note_plain_use(id);
      for (const Id id : block.nodes) note_uses(id);
    }
    // What reads nothing costs nothing to repeat. A GPU weighs it with the rest all the same.
    for (Id id = 0; id < graph_.size(); ++id) {
      if (backend_ != Backend::gpu && graph_[id].op == Op::broadcast &&
          out_.kernels[id].reads.empty() && may_go_in(id))
        take_in(id);
    }
    if (backend_ == Backend::gpu) {
      take_in_bitcasts();
      for (const Diamond& diamond : find_diamonds(graph_)) close(diamond);
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      if (pins_[id] == 0 && !consumers_[id].empty()) consider(id);
    }
    while (!queue_.empty() || weigh_stale()) {
      const auto [gain, age, id] = queue_.top();
      queue_.pop();
      if (gain != queued_[id]) continue;
      queued_[id] = 0;
      if (consumers_[id].size() <= many_consumers ? may_go_in(id) : gain_of(id) > 0) {
        if (backend_ == Backend::gpu) note_margin(id, gain * tick);
        reconsider(take_in(id));
      }
    }
    for (Id id = 0; id < graph_.size(); ++id)
      out_.close_calls.cut_bytes +=
          refused_[id] && !out_.inlined[id] && !kept_[id] ? bytes_of(graph_[id]) : 0;
    out_.kept = std::move(kept_);
    out_.consumers = std::move(consumers_);
    return std::move(out_);
  }

 private:
  // Past this, a producer's gain is worked out again only when its turn comes, or if it has none,
  // once in so many changes to its consumers.
  static constexpr std::size_t many_consumers = 128;

  // A use that is behind a reshape does not stop XLA, which may then compute the value twice.
  void note_plain_use(Id id, bool is_reshaped = false) {
    kept_[through_reshapes(graph_, id)] = true;
    if (!is_reshaped) viewed_[through_reshapes(graph_, id)] = true;
    if ((graph_[id].op != Op::reshape && !is_reshaped) || backend_ == Backend::tpu)
      ++pins_[through_reshapes(graph_, id)];
  }

  void note_uses(Id id) {
    const Node& node = graph_[id];
    if (node.op == Op::reshape) return;
    if (!can_be_fused(node, backend_)) {
      // The library takes one batch dimension, so several are reshaped into one.
      for (const Id operand : node.operands) {
        if (node.op != Op::sort || graph_[operand].op != Op::iota || backend_ != Backend::gpu)
          note_plain_use(operand, node.op == Op::dot && node.dims.size() > 3);
      }
      return;
    }
    out_.kernels[id] = lone_kernel(graph_, id, machine_);
    times_[id] = time_of(out_.kernels[id], costs_);
    if (backend_ == Backend::gpu) {
      note_scalars(id);
      price_repeated_operands(id);
    }
    if (node.op == Op::slice) ++slices_[through_reshapes(graph_, node.operands[0])];
    if (node.op == Op::update || node.op == Op::scatter) {
      for (const Id target : node.operands.first(result_count(node)))
        ++pins_[through_reshapes(graph_, target)];
    }
    for (const Read& read : out_.kernels[id].reads) add_consumer(read.value, id);
  }

  // Until an operation such as `x * x` is in a fusion, XLA has it read its operand twice.
  void price_repeated_operands(Id id) {
    const Node& node = graph_[id];
    const Kernel& kernel = out_.kernels[id];
    if (node.op != Op::elementwise || !kernel.is_lone || kernel.reads.empty() ||
        kernel.reads.size() == node.operands.size())
      return;
    scratch_ = kernel;
    scratch_.reads.resize(node.operands.size(), kernel.reads.back());
    times_[id] = time_of(scratch_, costs_);
  }

  void note_scalars(Id id) {
    auto& scalars = out_.kernels[id].scalars;
    for (const Id operand : graph_[id].operands) {
      if (elements(graph_[operand].dims) > 1) continue;
      const auto number = scalar_numbers_.try_emplace(operand, scalar_numbers_.size()).first;
      scalars.set(number->second % scalars.size());
    }
  }

  // XLA fuses these before all else, the newest first, and each user is thereby made anew.
  void take_in_bitcasts() {
    std::vector<std::tuple<Id, Id, Id>> uses;  // the age of a bitcast, the bitcast, and a user
    for (Id id = 0; id < graph_.size(); ++id) {
      for (const Id operand : times_[id] > 0 ? graph_[id].operands : Ids()) {
        if (graph_[operand].op == Op::reshape || graph_[operand].opcode == "bitcast-convert")
          uses.emplace_back(-age_[operand], operand, id);
      }
    }
    std::ranges::sort(uses);
    for (const auto& [age, bitcast, user] : uses) {
      if (graph_[bitcast].op == Op::reshape) {
        renew(user);
      } else if (may_go_in(bitcast)) {
        take_in(bitcast);
      }
    }
  }

  void renew(Id id) {
    if (age_[id] < graph_.size()) age_[id] = graph_.size() + fusions_++;
  }

  void close(const Diamond& diamond) {
    const auto is_held = [&](Id id) { return kept_[id] || pins_[id] > 0 || out_.inlined[id]; };
    if (std::ranges::any_of(diamond.inside, is_held)) return;
    out_.kernels[diamond.root].holds_rows = true;
    for (const Id id : diamond.inside | std::views::reverse) {
      if (graph_[id].op != Op::reshape) take_in(id);
    }
  }

  void add_consumer(Id value, Id consumer) {
    FewIds& list = consumers_[value];
    if (std::ranges::find(list, consumer) == list.end()) list.push_back(consumer);
  }

  bool may_go_in(Id id) const {
    const Node& node = graph_[id];
    if (pins_[id] > 0 || out_.inlined[id] || consumers_[id].empty() || node.results > 0 ||
        !can_be_fused(node, backend_) || (node.op == Op::update && backend_ != Backend::gpu) ||
        node.op == Op::scatter)
      return false;
    const Kernel& kernel = out_.kernels[id];
    if (kernel.reduction != no_id && !kernel.holds_rows) {
      return std::ranges::all_of(consumers_[id], [&](Id user) {
        return out_.kernels[user].is_unary || out_.kernels[user].holds_rows;
      });
    }
    if (node.op == Op::reduce) return backend_ == Backend::gpu || !kernel.has_real_reduction;
    if (node.op == Op::reduce_window)
      return backend_ == Backend::gpu ? !runs_along_rows(node)
                                      : node.detail->window_size < real_reduction;
    if (!kernel.has_product) return true;
    // What follows a TPU's product, element by element, is done on its way out.
    const Id consumer = consumers_[id][0];
    const Op op = graph_[consumer].op;
    return consumers_[id].size() == 1 && !out_.kernels[consumer].has_product &&
           std::ranges::all_of(out_.kernels[consumer].reads, [&](const Read& read) {
             return read.value != id || read.is_in_order || op == Op::update || op == Op::reduce;
           });
  }

  void merge(Id producer, Id consumer) {
    merge_kernels(out_.kernels[producer], producer, out_.kernels[consumer],
                  backend_ == Backend::tpu ? 0 : ++clones_, scratch_);
  }

  bool has_too_many_operands(const Kernel& both, const Kernel& consumer) const {
    if (both.reads.size() + both.scalars.count() <= most_operands) return false;
    return operand_count(both) > std::max(most_operands, operand_count(consumer));
  }

  // An update may read the part that it overwrites, but no other, so a stencil is computed apart.
  bool updates_stencil(Id id) const {
    const Node& node = graph_[id];
    return node.op == Op::update && slices_[through_reshapes(graph_, node.operands[0])] > 1;
  }

  double gain_of(Id id) {
    refused_[id] = false;
    // A softmax that a product needs in memory anyway is read from there, and not made again.
    if (!may_go_in(id) || (kept_[id] && out_.kernels[id].holds_rows)) return 0;
    double gain = costs_.launch_time + times_[id];
    // It prices the reshape as one more consumer, which writes nothing.
    if (viewed_[id]) gain -= times_[id] - out_.kernels[id].written;
    for (const Id consumer : consumers_[id]) {
      if (would_nest_reductions(out_.kernels[id], out_.kernels[consumer])) return 0;
      if (updates_stencil(consumer) && reads_several(out_.kernels[id])) return 0;
      merge(id, consumer);
      if (has_too_many_operands(scratch_, out_.kernels[consumer]) ||
          scratch_.size > largest_kernel) {
        refused_[id] = true;
        return 0;
      }
      if (scratch_.holds_rows && !scratch_.is_for_triton) return 0;
      gain += times_[consumer] - time_of(scratch_, costs_);
    }
    // With no room for both an array and its source, a TPU computes it within each product.
    const auto is_product = [&](Id user) { return out_.kernels[user].has_product; };
    const bool must_go_in = backend_ == Backend::tpu && room_ &&
                            2 * bytes_of(graph_[id]) > *room_ && !is_product(id) &&
                            std::ranges::all_of(consumers_[id], is_product);
    return must_go_in ? std::max(gain, 1.0) : gain;
  }

  void note_margin(Id id, double gain) {
    constexpr double narrow = 0.15;  // of the time to write it once, and read it in each consumer
    const double bytes = bytes_of(graph_[id]);
    const auto readers = static_cast<double>(consumers_[id].size());
    if (readers > 1 && !kept_[id] && gain < narrow * bytes * (readers + 1))
      out_.close_calls.repeated_bytes = std::max(out_.close_calls.repeated_bytes, bytes);
  }

  void consider(Id id) {
    if (const std::size_t count = consumers_[id].size(); count > many_consumers) {
      if (queued_[id] > 0) return;
      if (passed_over_[id]++ % (count / many_consumers) != 0) return stale_.push_back(id);
    }
    weigh(id);
  }

  void weigh(Id id) {
    queued_[id] = backend_ == Backend::gpu ? std::ceil(gain_of(id) / tick) : gain_of(id);
    if (queued_[id] > 0) queue_.emplace(queued_[id], age_[id], id);
  }

  // Whether any of them is now worth taking in.
  bool weigh_stale() {
    std::ranges::sort(stale_);
    stale_.erase(std::ranges::unique(stale_).begin(), stale_.end());
    for (const Id id : std::exchange(stale_, {})) weigh(id);
    return !queue_.empty();
  }

  // Inside another kernel an update is not made in place. XLA prices it as if it were.
  void read_target(Id update) {
    const Id target = through_reshapes(graph_, graph_[update].operands[0]);
    --pins_[target];
    for (Read& read : out_.kernels[update].reads) {
      if (read.value == target) read.times = 1;
    }
  }

  // Gives the consumers.
  FewIds take_in(Id id) {
    out_.inlined[id] = true;
    if (graph_[id].op == Op::update) read_target(id);
    FewIds consumers = std::move(consumers_[id]);
    for (const Id consumer : consumers) {
      merge(id, consumer);
      out_.kernels[consumer] = scratch_;
      times_[consumer] = time_of(scratch_, costs_);
      renew(consumer);
    }
    for (const Read& read : out_.kernels[id].reads) {
      for (const Id consumer : consumers) add_consumer(read.value, consumer);
      // As in XLA's lists, whose order decides which siblings are merged.
      FewIds& list = consumers_[read.value];
      if (const auto at = std::ranges::find(list, id); !kept_[id] && at != list.end()) {
        *at = list.back();
        list.pop_back();
      }
    }
    return consumers;
  }

  void reconsider(Ids consumers) {
    affected_.assign(consumers.begin(), consumers.end());
    for (const Id consumer : consumers) {
      for (const Read& read : out_.kernels[consumer].reads) {
        if (pins_[read.value] == 0 && times_[read.value] > 0 &&
            std::ranges::find(affected_, read.value) == affected_.end())
          affected_.push_back(read.value);
      }
    }
    for (const Id other : affected_) consider(other);
  }

  const Graph& graph_;
  const Machine& machine_;
  Backend backend_;
  const KernelCosts& costs_;
  std::optional<double> room_;
  Fusions out_;
  std::vector<FewIds> consumers_;  // the kernels that read it
  std::vector<int> pins_;          // the uses that keep it from going into its consumers
  std::vector<int> slices_;        // how many are taken of each value
  std::vector<bool> kept_;         // it is needed in memory even if it does
  std::vector<bool> viewed_;       // and that by a reshape which is there before fusion
  std::vector<bool> refused_;      // when it was last weighed, a consumer was at its limit
  std::vector<double> times_;      // of its kernel, or 0 if it has none
  std::vector<double> queued_;     // its gain, while it is in the queue
  std::vector<std::size_t> passed_over_;
  std::vector<Id> stale_;
  // Of equal gains the newest goes first, and a node is made anew when it first takes another in.
  std::priority_queue<std::tuple<double, Id, Id>> queue_;
  std::vector<Id> age_;
  Id fusions_ = 0;
  std::unordered_map<Id, std::size_t> scalar_numbers_;
  std::uint64_t clones_ = 0;
  Kernel scratch_;
  std::vector<Id> affected_;
};

}  // namespace

bool can_be_fused(const Node& node, Backend backend) {
  if (node.on_host) return false;
  // XLA makes a loop of a scatter into several arrays, and a CPU has a kernel for one.
  if (node.op == Op::scatter) return node.results == 0 && backend != Backend::cpu;
  // Triton has a kernel for running sums of rows, which seldom takes in anything else.
  if (backend == Backend::gpu && runs_along_rows(node) && node.opcode == "add" &&
      attribute_of({.attributes = node.text}, "num_carries"))
    return false;
  if (node.op == Op::dot || node.op == Op::convolution) return backend == Backend::tpu;
  return has_trait(node.op, trait::fusible);
}

Fusions choose_fusions(const Graph& graph, const Machine& machine) {
  return PriorityFusion(graph, machine).run();
}

}  // namespace hbmfit::compiler
