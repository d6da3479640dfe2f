#include <numeric>
#include <ranges>

#include "hbmfit/ir/attributes.h"
#include "hbmfit/xla/fusion/fusion.h"
#include "hbmfit/xla/fusion/spine.h"

namespace hbmfit::compiler {
namespace {

constexpr std::size_t most_arrays = 96;  // that a kernel takes and gives
constexpr int most_reductions = 8;
// Except on a GPU, two kernels further apart than this are taken to depend on each other.
constexpr Id farthest = 1000;
// In products. In a TPU's dumps, a kernel is seldom joined to one that is needed much later.
constexpr Id longest_tpu_wait = 4;

// What two kernels must share to run as one.
struct Loop {
  std::int64_t elements = 0;  // 0 if it runs with no other
  std::int64_t reduced = 0;   // a reduction's results
  std::uint64_t turn = 0;     // tells one transpose, or one shape of reduction, from another
  bool is_plain = true;       // no reduction and no transpose
  int shared_bytes = 0;
  int reductions = 0;  // those that a GPU tiles
};

// Of the memory that a GPU's block of threads shares, a kernel may use so much.
constexpr int most_shared_bytes = 48 << 10;

// How many of a reduction's results are neighbours in its operand: 1 if it reduces rows.
std::int64_t kept_within(const Graph& graph, const Node& reduce) {
  const Dims dims = graph[reduce.operands[0]].dims;
  std::int64_t kept = 1;
  for (auto d = std::ssize(dims) - 1; d >= 0 && (dims[d] == 1 || !has(reduce.axes, d)); --d)
    kept *= dims[d];
  return kept;
}

// Columns are reduced through four tiles, and rows through one line.
int shared_bytes_of(const Graph& graph, const Node& reduce) {
  const Dims dims = graph[reduce.operands[0]].dims;
  const auto last = std::ranges::find_if(dims | std::views::reverse, [](auto n) { return n > 1; });
  const bool is_of_rows = has(reduce.axes, dims.rend() - last - 1);
  return (is_of_rows ? warp : 4 * warp * (warp + 1)) * reduce.type.bits / 8;
}

class MultiOutputFusion {
 public:
  MultiOutputFusion(const Graph& graph, const Fusions& fusions, const Machine& machine,
                    std::vector<Unit>& units, const std::vector<Id>& unit_of)
      : graph_(graph),
        fusions_(fusions),
        machine_(machine),
        backend_(machine.backend),
        units_(units),
        unit_of_(unit_of),
        order_(units.size()),
        heights_(units.size()),
        depends_(units.size()),
        spine_(units, unit_of) {
    std::iota(order_.begin(), order_.end(), 0);
    place_ = merged_into_ = order_;
    loops_.reserve(units.size());
    for (const Unit& unit : units)
      loops_.push_back(unit.is_fusion ? loop_of(unit.roots[0]) : Loop{});
  }

  void run(Ids results) {
    if (backend_ == Backend::tpu) find_heights();
    std::vector<Id> values;
    values.reserve(units_.size());
    for (const Id u : backend_ == Backend::gpu ? in_post_order(results) : order_) {
      const Unit& unit = units_[u];
      for (Id i = 0; i < result_count(graph_[unit.roots[0]]); ++i)
        values.push_back(result_of(graph_, unit.roots[0], i));
    }
    for (const Id value : values | std::views::reverse) {
      if (!fusions_.consumers[value].empty()) merge_around(value);
    }
    std::vector<Unit> left;
    left.reserve(units_.size());
    for (const Id u : order_) {
      if (merged_into_[u] == u) left.push_back(std::move(units_[u]));
    }
    units_ = std::move(left);
  }

 private:
  Loop loop_of(Id root) const {
    const Kernel& kernel = fusions_.kernels[root];
    const Node& node = graph_[kernel.reduction != no_id ? kernel.reduction : root];
    if (node.op == Op::update || node.op == Op::scatter ||
        (node.op == Op::concatenate && backend_ != Backend::gpu) || node.op == Op::sort ||
        node.results > 0 || elements(node.dims) == 0 || kernel.holds_rows)
      return {};
    if (backend_ != Backend::gpu && node.op == Op::reduce)
      return {elements(graph_[node.operands[0]].dims), elements(node.dims), 0, false};
    if (kernel.reduction != no_id) {
      return {.elements = elements(graph_[node.operands[0]].dims),
              .reduced = elements(node.dims),
              .turn = static_cast<std::uint64_t>(kept_within(graph_, node)),
              .is_plain = false,
              .shared_bytes = shared_bytes_of(graph_, node),
              .reductions = 1};
    }
    const std::uint64_t turn = turn_of(kernel);
    if (backend_ == Backend::gpu && turn == 0 && kernel.joins.has_one() && !kernel.is_lone)
      return {};
    return {elements(node.dims), 0, turn, turn == 0 && node.op != Op::transpose};
  }

  void find_heights() {
    for (auto u = static_cast<Id>(units_.size()); u-- > 0;) {
      const Id height = heights_[u] + (has_product(u) ? 1 : 0);
      for (const Id input : units_[u].inputs)
        heights_[unit_of_[input]] = std::max(heights_[unit_of_[input]], height);
    }
  }

  Id current(Id unit) {
    while (merged_into_[unit] != unit) unit = merged_into_[unit] = merged_into_[merged_into_[unit]];
    return unit;
  }
  Id maker_of(Id value) { return current(unit_of_[value]); }
  bool has_one_result(Id unit) const { return units_[unit].roots.size() == 1; }

  bool has_product(Id unit) const {
    return std::ranges::any_of(units_[unit].roots,
                               [&](Id root) { return fusions_.kernels[root].has_product; });
  }

  bool are_compatible(Id a, Id b) const {
    const Loop& x = loops_[a];
    const Loop& y = loops_[b];
    const auto arrays = [&](Id u) { return units_[u].roots.size() + units_[u].inputs.size(); };
    return x.elements > 1 && x.elements == y.elements &&
           std::abs(heights_[a] - heights_[b]) <= longest_tpu_wait &&
           arrays(a) + arrays(b) <= most_arrays && x.reductions + y.reductions <= most_reductions &&
           x.shared_bytes + y.shared_bytes <= most_shared_bytes &&
           (x.is_plain || y.is_plain || (x.reduced == y.reduced && x.turn == y.turn)) &&
           !(has_product(a) && has_product(b));
  }

  // Whether the unit reads the value element by element, or to reduce it.
  bool reads_in_order(Id unit, Id value) const {
    for (const Id root : units_[unit].roots) {
      for (const Read& read : fusions_.kernels[root].reads) {
        if (read.value == value && !read.is_in_order &&
            (graph_[root].op != Op::reduce || read.times != 1))
          return false;
      }
    }
    return true;
  }

  // What the unit costs now that XLA has merged the clones inside it.
  Kernel kernel_of(Id unit) const {
    Kernel kernel;
    Kernel next;
    for (const Id root : units_[unit].roots) {
      kernel.reads.push_back({.value = root});
      kernel.written += fusions_.kernels[root].written;
    }
    for (std::uint64_t clone = 1;; ++clone) {
      Id last = no_id;
      for (const Read& read : kernel.reads) {
        if (fusions_.inlined[read.value] || std::ranges::count(units_[unit].roots, read.value) > 0)
          last = std::max(last, read.value);
      }
      if (last == no_id) break;
      merge_kernels(lone_kernel(graph_, last, machine_), last, kernel, clone, next);
      std::swap(kernel, next);
    }
    kernel.turns = {.count = loops_[unit].turn != 0 ? 1 : 0};
    kernel.turn = loops_[unit].turn;
    return kernel;
  }

  // Whether the unit runs faster if it computes the value itself, and also writes it out.
  bool is_faster(Id value, Id unit) {
    float times = 0;
    bool is_direct = true;
    bool has_turn = false;
    for (const Id root : units_[unit].roots) {
      has_turn = has_turn || fusions_.kernels[root].has_turn;
      for (const Read& read : fusions_.kernels[root].reads) {
        times += read.value == value ? read.times : 0;
        is_direct = is_direct && (read.value != value || read.path == path_of_result);
      }
    }
    if ((is_direct || times <= 1) && (!has_turn || loops_[unit].turn != 0)) return true;
    const Kernel first = kernel_of(maker_of(value));
    const Kernel second = kernel_of(unit);
    Kernel both;
    merge_kernels(first, value, second, graph_.nodes.size(), both);
    both.written += first.written;
    const KernelCosts& costs = *machine_.costs;
    return time_of(both, costs) <=
           costs.launch_time + time_of(first, costs) + time_of(second, costs);
  }

  // Those that a value's last user needs come first, as in XLA's post-order.
  std::vector<Id> in_post_order(Ids results) {
    std::vector<Id> order;
    order.reserve(units_.size());
    std::vector<std::pair<Id, bool>> stack;  // a unit, and whether its inputs are in the order
    std::vector<bool> is_seen(units_.size());
    for (auto u = static_cast<Id>(units_.size()); u-- > 0;) stack.emplace_back(u, false);
    for (const Id id : results | std::views::reverse) stack.emplace_back(unit_of_[id], false);
    while (!stack.empty()) {
      const auto [unit, is_ready] = stack.back();
      stack.pop_back();
      if (is_ready) order.push_back(unit);
      if (is_seen[unit]) continue;
      is_seen[unit] = true;
      stack.emplace_back(unit, true);
      for (const Id input : units_[unit].inputs | std::views::reverse)
        stack.emplace_back(unit_of_[input], false);
    }
    return order;
  }

  bool is_lone(Id unit) const {
    return has_one_result(unit) && fusions_.kernels[units_[unit].roots[0]].is_lone;
  }

  // An operation that is still alone must go element by element, or through tiles.
  bool may_take_in(Id unit) const {
    const Op op = graph_[units_[unit].roots[0]].op;
    return backend_ != Backend::gpu || !is_lone(unit) || op == Op::elementwise ||
           op == Op::convert || loops_[unit].turn != 0;
  }

  // The one slice that is all that the unit reads of a value, or no_id.
  Id sole_slice(Id unit, Id value) const {
    Id slice = no_id;
    for (const Id root : units_[unit].roots) {
      for (const Read& read : fusions_.kernels[root].reads) {
        if (read.value != value) continue;
        if (read.slice == no_id || (slice != no_id && slice != read.slice)) return no_id;
        slice = read.slice;
      }
    }
    return slice;
  }

  // Two kernels gain nothing from running as one if they read different parts of the value.
  bool may_be_siblings(Id a, Id b, Id value) const {
    if (backend_ != Backend::gpu || a == b) return true;
    if (is_lone(a) && is_lone(b)) return false;
    const Id first = sole_slice(a, value);
    const Id second = first == no_id ? no_id : sole_slice(b, value);
    if (second == no_id) return true;
    return std::ranges::equal(
        ranges_of(graph_[first]), ranges_of(graph_[second]),
        [](SliceRange x, SliceRange y) { return x.start < y.limit && y.start < x.limit; });
  }

  // XLA prefers a kernel that has several results already.
  void put_merged_first(std::vector<Id>& units) {
    if (backend_ == Backend::gpu) {
      std::ranges::stable_sort(units, {}, [&](Id u) {
        return !has_one_result(current(u)) ? 0 : is_lone(current(u)) ? 2 : 1;
      });
      return;
    }
    auto next = units.begin();
    for (auto at = units.begin(); at != units.end(); ++at) {
      if (!has_one_result(current(*at))) std::rotate(next++, at, at + 1);
    }
  }

  void merge_around(Id value) {
    readers_.clear();
    for (const Id root : fusions_.consumers[value]) {
      if (unit_of_[root] != no_id) readers_.push_back(unit_of_[root]);
    }
    put_merged_first(readers_);
    groups_.clear();
    const std::size_t most_tries = backend_ == Backend::gpu ? 64 : 8;
    for (const Id reader : readers_) {
      if (loops_[current(reader)].elements == 0 || !may_take_in(current(reader))) continue;
      const auto joins = [&](Id group) {
        return may_be_siblings(current(group), current(reader), value) &&
               merge(current(group), current(reader), false);
      };
      if (std::ranges::none_of(groups_, joins) && groups_.size() < most_tries)
        groups_.push_back(reader);
    }
    const Id producer = maker_of(value);
    if (!loops_[producer].is_plain || !has_one_result(producer)) return;
    if (backend_ == Backend::gpu && fusions_.kernels[units_[producer].roots[0]].has_transpose)
      return;
    // Priority fusion has weighed that pair, and left it apart.
    if (backend_ != Backend::tpu && !fusions_.kept[value] && readers_.size() == 1 &&
        has_one_result(current(readers_[0])))
      return;
    put_merged_first(groups_);
    for (const Id group : groups_) {
      const bool pays = backend_ == Backend::gpu ? are_compatible(producer, current(group)) &&
                                                       is_faster(value, current(group))
                                                 : reads_in_order(current(group), value);
      if (pays && merge(producer, current(group), true)) return;
    }
  }

  // Marks what lies between the two and depends on the first. False if the second then does.
  bool can_meet(Id first, Id second, bool may_feed) {
    if (place_[second] - place_[first] > farthest && backend_ != Backend::gpu) return false;
    if (!may_feed && spine_.links(first, second)) return false;
    ++mark_;
    const auto takes = [&](Id unit, auto test) {
      return std::ranges::any_of(units_[unit].inputs, [&](Id in) { return test(maker_of(in)); });
    };
    const auto is_marked = [&](Id unit) { return depends_[unit] == mark_; };
    if (!may_feed && takes(second, [&](Id unit) { return unit == first; })) return false;
    for (Id at = place_[first] + 1; at < place_[second]; ++at) {
      if (takes(order_[at], [&](Id unit) { return unit == first || is_marked(unit); }))
        depends_[order_[at]] = mark_;
    }
    return !takes(second, is_marked);
  }

  bool merge(Id first, Id second, bool may_feed) {
    if (first == second) return !may_feed;
    if (place_[first] > place_[second]) std::swap(first, second);
    if (!are_compatible(first, second) || !can_meet(first, second, may_feed)) return false;

    // The merged kernel goes after all that the second needs, and before all that needs the first.
    const Id from = place_[first] + 1;
    const Id to = place_[second] + 1;
    std::stable_partition(order_.begin() + from, order_.begin() + to,
                          [&](Id unit) { return depends_[unit] != mark_; });
    for (Id at = from; at < to; ++at) place_[order_[at]] = at;

    merged_into_[first] = second;
    spine_.merge(first, second);
    Unit& kept = units_[second];
    units_[first].roots.insert(units_[first].roots.end(), kept.roots.begin(), kept.roots.end());
    kept.roots = std::move(units_[first].roots);
    for (const Id input : units_[first].inputs) {
      if (std::ranges::count(kept.inputs, input) == 0) kept.inputs.push_back(input);
    }
    units_[first].inputs.clear();
    const auto is_own = [&](Id input) { return maker_of(input) == second; };
    kept.inputs.erase(std::ranges::remove_if(kept.inputs, is_own).begin(), kept.inputs.end());
    heights_[second] = std::max(heights_[first], heights_[second]);
    const int shared_bytes = loops_[first].shared_bytes + loops_[second].shared_bytes;
    const int reductions = loops_[first].reductions + loops_[second].reductions;
    if (loops_[second].is_plain) loops_[second] = loops_[first];
    loops_[second].reductions = reductions;
    loops_[second].shared_bytes = shared_bytes;
    return true;
  }

  const Graph& graph_;
  const Fusions& fusions_;
  const Machine& machine_;
  Backend backend_;
  std::vector<Unit>& units_;
  const std::vector<Id>& unit_of_;  // by node, of those that units give
  std::vector<Id> order_;
  // By unit.
  std::vector<Id> place_;
  std::vector<Id> merged_into_;
  std::vector<Loop> loops_;
  std::vector<Id> heights_;  // the products on the longest way from it to the block's end
  std::vector<Id> depends_;
  Id mark_ = 0;
  Spine spine_;
  // Of the value in hand.
  std::vector<Id> readers_;
  std::vector<Id> groups_;
};

}  // namespace

void merge_siblings(const Graph& graph, const Fusions& fusions, const Machine& machine,
                    std::vector<std::vector<Unit>>& units) {
  std::vector<Id> unit_of(graph.nodes.size(), no_id);
  for (std::size_t b = 0; b < units.size(); ++b) {
    for (Id u = 0; u < std::ssize(units[b]); ++u) {
      const Id root = units[b][u].roots[0];
      for (Id i = 0; i <= graph[root].results; ++i) unit_of[root + i] = u;
    }
    MultiOutputFusion(graph, fusions, machine, units[b], unit_of).run(graph.blocks[b].results);
  }
}

}  // namespace hbmfit::compiler
