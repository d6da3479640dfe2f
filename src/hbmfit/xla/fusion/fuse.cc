#include <numeric>
#include <ranges>

#include "hbmfit/xla/fusion/fusion.h"
#include "hbmfit/xla/passes.h"

namespace hbmfit::compiler {
namespace {

// Replaces the chosen groups of nodes with fusions. The nodes inside stay in the graph, but in no
// block.
class FusionBuilder {
 public:
  FusionBuilder(Graph& graph, const Machine& machine)
      : graph_(graph),
        machine_(machine),
        backend_(machine.backend),
        fusions_(choose_fusions(graph, machine)),
        now_(graph.nodes.size()),
        needed_(graph.nodes.size()),
        seen_(graph.nodes.size()) {
    std::iota(now_.begin(), now_.end(), 0);
  }

  CloseCalls run() {
    std::vector<std::vector<Unit>> all;
    all.reserve(graph_.blocks.size());
    for (const Block& block : graph_.blocks) all.push_back(units_of(block));
    merge_siblings(graph_, fusions_, machine_, all);
    for (std::size_t b = 0; b < all.size(); ++b) {
      Block& block = graph_.blocks[b];
      const std::vector<Unit>& units = all[b];
      note_needs(units, block);
      block.nodes.clear();
      for (const Unit& unit : units) {
        if (unit.is_fusion) {
          add_fusion(unit.roots, block);
        } else {
          keep(unit.roots[0], block);
        }
      }
      for (Id& result : block.results) result = now_[result];
    }
    return fusions_.close_calls;
  }

 private:
  bool is_inside(Id id) const {
    const Node& node = graph_[id];
    return fusions_.inlined[id] || (node.op == Op::reshape && !node.on_host) ||
           (node.op == Op::constant && node.dims.empty());
  }

  // A GPU sorts in place, and makes the indices that go along as it does so.
  bool sorts(const Node& node) const {
    return backend_ == Backend::gpu && node.op == Op::sort && !node.on_host;
  }

  // Fills members_ and inputs_.
  void collect(Ids roots) {
    ++mark_;
    members_.assign(roots.begin(), roots.end());
    inputs_.clear();
    for (const Id root : roots) seen_[root] = mark_;
    const bool is_sort = sorts(graph_[roots[0]]);
    std::size_t next = 0;
    while (next < members_.size()) {  // which grows
      for (const Id operand : graph_[members_[next++]].operands) {
        if (seen_[operand] == mark_) continue;
        seen_[operand] = mark_;
        const bool joins = is_sort ? graph_[operand].op == Op::iota : is_inside(operand);
        (joins ? members_ : inputs_).push_back(operand);
      }
    }
    if (backend_ != Backend::gpu) return;
    // XLA lists the operands as it came upon them, which decides the order of a schedule.
    auto next_input = inputs_.begin();
    for (const Id root : roots) {
      for (const Read& read : fusions_.kernels[root].reads) {
        const auto at = std::find(next_input, inputs_.end(), read.value);
        if (at != inputs_.end()) std::rotate(next_input++, at, at + 1);
      }
    }
  }

  std::vector<Unit> units_of(const Block& block) {
    for (const Id id : block.results) needed_[owner_of(graph_, id)] = true;
    std::vector<Unit> units;
    units.reserve(block.nodes.size());
    for (const Id id : block.nodes | std::views::reverse) {
      const Node& node = graph_[id];
      const bool must_stay =
          node.op == Op::parameter || (node.detail != nullptr && node.detail->has_effects);
      if (!needed_[id] && !must_stay) continue;
      const bool is_fusion =
          (node.op != Op::reshape && can_be_fused(node, backend_)) || sorts(node);
      if (is_fusion) {
        collect({&id, 1});
      } else {
        inputs_.assign(node.operands.begin(), node.operands.end());
      }
      for (const Id input : inputs_) needed_[owner_of(graph_, input)] = true;
      units.push_back({{id}, {inputs_.begin(), inputs_.end()}, is_fusion});
    }
    std::ranges::reverse(units);
    return units;
  }

  // What one kernel made for another may have no use left, now that the two are one.
  void note_needs(const std::vector<Unit>& units, const Block& block) {
    for (const Unit& unit : units) {
      for (const Id root : unit.roots) needed_[root] = unit.roots.size() == 1;
    }
    for (const Id id : block.results) needed_[id] = true;
    for (const Unit& unit : units) {
      for (const Id input : unit.inputs) needed_[input] = true;
    }
  }

  Ids current(Ids old) {
    const std::span<Id> ids = graph_.arena->keep(old);
    for (Id& id : ids) id = now_[id];
    return ids;
  }

  Id append(const Node& node, Block& block) {
    block.nodes.push_back(graph_.size());
    graph_.nodes.push_back(node);
    return block.nodes.back();
  }

  void keep(Id id, Block& block) {
    Node node = graph_[id];
    node.operands = current(node.operands);
    if (node.op == Op::update || node.op == Op::all_reduce ||
        (node.op == Op::scatter && node.results == 0))
      node.overwrites = 0;
    // A reshape may be inside fusions as well, where it must keep its operand.
    if (node.op == Op::reshape) {
      now_[id] = append(node, block);
      return;
    }
    graph_[id] = node;
    for (Id i = 0; i <= node.results; ++i) block.nodes.push_back(id + i);
    for (Id i = 0; node.op == Op::scatter && i < node.results; ++i)
      graph_[id + 1 + i].overwrites = i;
    for (Id i = 0; node.op == Op::loop && i < node.results; ++i)
      graph_[id + 1 + i].overwrites = is_invariant(graph_, node, i) ? no_id : i;
    if (node.op == Op::conditional) alias_passed_through(id);
  }

  // Where one branch gives an operand back as it is, XLA's copy insertion leaves it in its place,
  // and so the other branches write their results there.
  void alias_passed_through(Id id) {
    const Node& node = graph_[id];
    FewIds taken;
    for (std::size_t b = 0; b < node.blocks.size(); ++b) {
      const Block& branch = graph_.blocks[node.blocks[b]];
      for (Id i = 0; i < node.results; ++i) {
        const Node& result = graph_[branch.results[i]];
        if (result.op != Op::parameter || graph_[id + 1 + i].overwrites != no_id) continue;
        const Id number = static_cast<Id>(first_argument(graph_, node, b)) + result.number;
        if (std::ranges::count(taken, node.operands[number]) > 0) continue;
        taken.push_back(node.operands[number]);
        graph_[id + 1 + i].overwrites = number;
      }
    }
  }

  Id input_number(Id value) const {
    while (graph_[value].op == Op::reshape) value = graph_[value].operands[0];
    const auto found = std::ranges::find(inputs_, value);
    return found == inputs_.end() ? no_id : static_cast<Id>(found - inputs_.begin());
  }

  // A bit for each input that it reads in another order than it writes.
  std::uint64_t reordered(const Kernel& kernel) const {
    std::uint64_t bits = 0;
    for (const Read& read : kernel.reads) {
      const Id number = read.is_in_order ? no_id : input_number(read.value);
      if (number >= 0 && number < 64) bits |= std::uint64_t{1} << number;
    }
    return bits;
  }

  void add_fusion(Ids roots, Block& block) {
    collect(roots);
    Detail detail{.overwritable = ~std::uint64_t{0}};
    FewIds results;
    FewIds overwritten;
    for (const Id root : roots) {
      const Node& node = graph_[root];
      const Kernel& kernel = fusions_.kernels[root];
      detail.traffic += traffic_of(kernel);
      // XLA has no estimate for a kernel that Triton emits.
      if (!kernel.holds_rows)
        detail.microseconds += time_of(kernel, *machine_.costs) / machine_.costs->launch_time;
      detail.is_tiled |= backend_ == Backend::gpu && !kernel.holds_rows &&
                         (kernel.reduction != no_id || turn_of(kernel) != 0);
      // A reduction has read each element by the time that another result is written over it.
      if (kernel.reduction == no_id || roots.size() == 1) detail.overwritable &= ~reordered(kernel);
      for (Id i = 0; needed_[root] && i < result_count(node); ++i) {
        results.push_back(result_of(graph_, root, i));
        if (node.results > 0 && !sorts(node)) members_.push_back(results.back());
        const bool is_in_place = node.op == Op::update || node.op == Op::scatter;
        overwritten.push_back(is_in_place ? input_number(node.operands[i]) : no_id);
      }
    }
    std::ranges::sort(members_);
    for (const Id member : members_)
      detail.flops += graph_[member].detail != nullptr ? graph_[member].detail->flops : 0;
    Arena& arena = *graph_.arena;
    detail.members = arena.ids(members_);
    detail.roots = arena.ids(results);
    detail.inputs = arena.ids(inputs_);
    const Node first = graph_[results[0]];
    const bool is_single = results.size() == 1;
    now_[results[0]] = append({.op = Op::fusion,
                               .type = first.type,
                               .dims = first.dims,
                               .operands = current(inputs_),
                               .detail = arena.one(detail),
                               .source = first.source,
                               .results = is_single ? 0 : static_cast<Id>(results.size()),
                               .overwrites = is_single ? overwritten[0] : no_id},
                              block);
    for (Id i = 0; !is_single && i < std::ssize(results); ++i) {
      const Node result = graph_[results[i]];
      now_[results[i]] = append({.op = Op::element,
                                 .type = result.type,
                                 .dims = result.dims,
                                 .source = result.source,
                                 .number = i,
                                 .overwrites = overwritten[i]},
                                block);
    }
  }

  Graph& graph_;
  const Machine& machine_;
  Backend backend_;
  Fusions fusions_;
  // By node, of those that there were at first.
  std::vector<Id> now_;
  std::vector<bool> needed_;
  std::vector<Id> seen_;
  Id mark_ = 0;
  std::vector<Id> members_;
  std::vector<Id> inputs_;
};

}  // namespace

CloseCalls fuse(Graph& graph, const Machine& machine) {
  return FusionBuilder(graph, machine).run();
}

}  // namespace hbmfit::compiler
