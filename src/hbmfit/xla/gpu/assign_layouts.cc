#include "hbmfit/xla/gpu/assign_layouts.h"

#include <deque>
#include <ranges>
#include <utility>

#include "hbmfit/base/text.h"
#include "hbmfit/xla/machine.h"
#include "hbmfit/xla/post_order.h"

namespace hbmfit::compiler {
namespace {

Ordering with_major(std::size_t rank, std::int64_t dimension) {
  return joined(Sizes{dimension}, indices(rank, Sizes{dimension}));
}

// cuDNN wants the features last. `labels` has the two other dimensions, and then the spatial ones.
Ordering for_convolution(Dims labels) {
  return joined(labels.first(1), labels.subspan(2), labels.subspan(1, 1));
}

// XLA would have what is reduced lie in rows, if they fill a warp of threads.
std::optional<Ordering> in_rows(const Node& reduce, Dims operand, Dims result) {
  if (elements(picked(operand, reduce.axes)) < warp) return std::nullopt;
  return joined(picked(indices(operand.size(), reduce.axes), result), reduce.axes);
}

bool is_opaque(Op op) {
  return op == Op::fft || op == Op::sort || op == Op::top_k || op == Op::solve || op == Op::kernel;
}

// The solvers of linear algebra take and give matrices by columns, as Fortran has them.
Ordering for_opaque(const Graph& graph, const Node& owner, std::size_t rank) {
  Ordering ordering = indices(rank);
  const bool is_solver = owner.op == Op::solve || contains(owner.text, "=\"cusolver_");
  if (is_solver && !owner.operands.empty() && rank == graph[owner.operands[0]].dims.size())
    std::swap(ordering[rank - 2], ordering[rank - 1]);
  return ordering;
}

// The ordering of a broadcast's operand that agrees with that of its result.
Ordering before_spreading(const Node& broadcast, Dims result) {
  Ordering ordering;
  for (const std::int64_t d : result) {
    const auto at = std::ranges::find(broadcast.axes, d);
    if (at != broadcast.axes.end()) ordering.push_back(at - broadcast.axes.begin());
  }
  return ordering;
}

bool only_changes_ones(Dims a, Dims b) {
  return picked(a, longer_than_one(a)) == picked(b, longer_than_one(b));
}

// Whether it is widened from a type that is narrower than a byte, perhaps with a scale.
bool is_unpacked(const Graph& graph, Id id, int depth = 0) {
  constexpr int deepest = 3;
  while (graph[id].type.bits >= 8 && graph[id].operands.size() == 1) id = graph[id].operands[0];
  const Node& node = graph[id];
  return node.type.bits < 8 ||
         (node.op == Op::elementwise && node.operands.size() == 2 && depth < deepest &&
          std::ranges::any_of(
              node.operands, [&](Id in) { return is_unpacked(graph, in, depth + 1); }));
}

// Tensor cores read 8-bit and packed operands only along the dimension that is summed over.
bool must_sum_last(const Graph& graph, const Node& product, std::size_t operand) {
  const auto is_narrow = [&](Id id) {
    return graph[id].type.name == "s8" || graph[id].type.name == "f8e4m3fn";
  };
  return std::ranges::all_of(product.operands, is_narrow) ||
         is_unpacked(graph, product.operands[operand]);
}

// Follows XLA's list of constraints, since the order in which they meet decides where the
// transposes are.
class LayoutAssignment {
 public:
  LayoutAssignment(const Graph& graph, Arena& arena)
      : graph_(graph),
        arena_(arena),
        users_(users_of(graph)),
        results_(graph.nodes.size()),
        first_operand_(graph.nodes.size() + 1),
        is_fixed_(graph.nodes.size()),
        becomes_(graph.nodes.size(), no_id),
        in_body_(graph.nodes.size(), no_id) {
    for (Id id = 0; id < graph.size(); ++id)
      first_operand_[id + 1] = first_operand_[id] + graph[id].operands.size();
    operands_.resize(first_operand_.back());
  }

  // A loop's body has its way first, and its caller must follow.
  std::vector<Dims> run() {
    for (const Node& node : graph_.nodes) {
      for (Id i = 0; node.op == Op::loop && i < node.results; ++i) {
        const Block& body = graph_.blocks[node.blocks[1]];
        becomes_[body.results[i]] = body.parameters[i];
        in_body_[graph_.blocks[node.blocks[0]].parameters[i]] = body.parameters[i];
      }
    }
    for (std::size_t b = graph_.blocks.size(); b-- > 0;) assign(graph_.blocks[b], b == 0);
    std::vector<Dims> orderings(results_.size());
    std::ranges::transform(results_, orderings.begin(), &Constraint::ordering);
    return orderings;
  }

 private:
  // An ordering for a value, or for one use of it.
  struct Constraint {
    Dims ordering{};
    bool is_binding = false;  // it overrides an earlier one
    bool is_urgent = true;    // it is passed on before those that wait
    int priority = 0;         // so does a higher one
  };

  // A constraint that has yet to be passed on.
  struct Pending {
    Id node = no_id;     // or else it is on the results of the program
    Id operand = no_id;  // or else it is on the node's result
  };

  // The last constraint to be added is the first to spread.
  void assign(const Block& block, bool is_entry) {
    const std::vector<Id> nodes = post_order_of(graph_, block);
    for (const Id id : nodes) constrain_by_caller(id, is_entry);
    if (is_entry) enqueue({}, true);
    for (const Id id : nodes | std::views::reverse) constrain_by_kernel(id);
    spread();
    for (const Id id : nodes) {
      if (!results_[id].ordering.empty() || graph_[id].results > 0) continue;
      constrain_result(id, {plain(id)});
      spread();
    }
  }

  Dims plain(Id id) {
    const std::size_t rank = graph_[id].dims.size();
    if (rank > plain_.size()) plain_ = arena_.dims(indices(rank));
    return plain_.first(rank);
  }

  // The array of another block whose ordering it has, or no_id.
  Id leader_of(Id id) const {
    const Node& owner = graph_[owner_of(graph_, id)];
    const Id number = graph_[id].number;
    if (owner.op == Op::loop) return graph_.blocks[owner.blocks[1]].parameters[number];
    if (owner.op == Op::conditional) return graph_.blocks[owner.blocks[0]].results[number];
    return in_body_[id];
  }

  std::optional<Ordering> own_ordering(Id id) const {
    const Node& node = graph_[id];
    const Node& owner = graph_[owner_of(graph_, id)];
    const std::size_t rank = node.dims.size();
    if (node.op == Op::convolution) return for_convolution(node.detail->output);
    if ((node.op == Op::all_gather || node.op == Op::reduce_scatter || node.op == Op::all_to_all) &&
        !node.axes.empty() && node.axes.back() < std::ssize(node.dims))
      return with_major(rank, node.axes.back());
    if (node.op == Op::dot && users_[id].size() == 1 && graph_[users_[id][0]].op == Op::transpose) {
      const Dims wanted = graph_[users_[id][0]].axes;
      if (same(wanted.first(rank - 2), indices(rank - 2)))
        return Ordering(wanted.begin(), wanted.end());
    }
    if (is_opaque(owner.op)) return for_opaque(graph_, owner, rank);
    if (node.op == Op::dot && rank > 2) return indices(rank);
    return std::nullopt;
  }

  // The program's arguments, and what passes between blocks.
  void constrain_by_caller(Id id, bool is_entry) {
    const Node& node = graph_[id];
    if (const Id leader = node.results > 0 ? no_id : leader_of(id); leader != no_id) {
      constrain_result(id, {results_[leader].ordering, true});
    } else if (node.op == Op::parameter && is_entry) {
      constrain_result(id, {plain(id), true});
    }
    Id next = node.op == Op::conditional ? 1 : 0;
    for (const Id block : node.op == Op::loop ? node.blocks.last(1) : node.blocks) {
      for (const Id parameter : graph_.blocks[block].parameters)
        constrain_operand(id, next++, {results_[parameter].ordering, true});
    }
  }

  void constrain_by_kernel(Id id) {
    const Node& node = graph_[id];
    for (Id i = 0; i < std::ssize(node.operands); ++i)
      constrain_operand(id, i, {kept(demanded(graph_, node, i)), true});
    if (node.results == 0 && node.dims.size() > 1) {
      const Dims own = kept(own_ordering(id));
      constrain_result(id, {own, true});
      is_fixed_[id] = !own.empty();
    }
  }

  Dims kept(const std::optional<Ordering>& ordering) {
    return ordering ? arena_.dims(*ordering) : Dims();
  }

  void enqueue(Pending pending, bool is_urgent) {
    if (is_urgent) return queue_.push_front(pending);
    queue_.push_back(pending);
  }

  void constrain_result(Id id, Constraint wanted) {
    if (wanted.ordering.size() != graph_[id].dims.size() || graph_[id].results > 0) return;
    Constraint& own = results_[id];
    if (same(own.ordering, wanted.ordering)) {
      if ((own.is_binding || !wanted.is_binding) && own.priority >= wanted.priority) return;
      wanted.is_binding = wanted.is_binding || own.is_binding;
      wanted.priority = std::max(wanted.priority, own.priority);
    } else if (!own.ordering.empty() && ((!wanted.is_binding && wanted.priority <= own.priority) ||
                                         is_fixed_[id] || !may_change())) {
      return;
    }
    own = wanted;
    if (wanted.ordering.size() > 1) enqueue({id}, wanted.is_urgent);
  }

  void constrain_operand(Id user, Id number, Constraint wanted) {
    const Node& node = graph_[user];
    const Node& operand = graph_[node.operands[number]];
    if (operand.dims.size() < 2 || wanted.ordering.size() != operand.dims.size()) return;
    // A slice of a stack gives way to the stack.
    if (!wanted.is_binding && ((node.op == Op::update && number > 0) ||
                               (node.op == Op::reshape && operand.op == Op::dynamic_slice))) {
      wanted.is_urgent = false;
      --wanted.priority;
    }
    Constraint& own = operands_[first_operand_[user] + number];
    if (!own.ordering.empty() && (same(own.ordering, wanted.ordering) || !wanted.is_binding ||
                                  own.priority > wanted.priority || !may_change()))
      return;
    own = wanted;
    enqueue({user, number}, wanted.is_urgent);
  }

  // Binding constraints could override each other for ever.
  bool may_change() { return ++changes_ < std::ssize(operands_); }

  void spread() {
    while (!queue_.empty()) {
      const auto [id, operand] = queue_.front();
      queue_.pop_front();
      if (id == no_id) {
        for (const Id result : graph_.blocks[0].results) constrain_result(result, {plain(result)});
        continue;
      }
      if (operand != no_id) {
        pass_on_use(id, operand);
        continue;
      }
      pass_to_operands(id);
      const Constraint own = results_[id];
      for (const Id user : users_[id]) {
        for (Id i = 0; i < std::ssize(graph_[user].operands); ++i) {
          if (graph_[user].operands[i] == id && graph_[user].blocks.empty())
            constrain_operand(user, i, {own.ordering, false, true, own.priority});
        }
      }
      if (becomes_[id] != no_id) constrain_result(becomes_[id], {own.ordering});
    }
  }

  // The operands that are laid out as its results are.
  static Id alike_operands(const Node& node) {
    if (node.op == Op::scatter) return result_count(node);
    return has_trait(node.op, trait::keeps_layout) || node.op == Op::select_and_scatter
               ? static_cast<Id>(node.operands.size())
               : 0;
  }

  bool is_urgent_across(const Node& node) const {
    if (node.op != Op::reshape) return node.op == Op::transpose;
    const Dims from = graph_[node.operands[0]].dims;
    return from.size() == 1 || only_changes_ones(node.dims, from);
  }

  // A reshape between vectors says nothing of either.
  std::optional<Ordering> across_reshape(Dims from, Dims ordering, Dims to) const {
    return longer_than_one(from).size() == 1 && longer_than_one(to).size() == 1
               ? std::nullopt
               : aligned(from, ordering, to);
  }

  void pass_to_operands(Id id) {
    const Node& node = graph_[id];
    const Id maker = owner_of(graph_, id);
    const Node& owner = graph_[maker];
    const Dims own = results_[id].ordering;
    if (owner.op == Op::barrier) return constrain_operand(maker, node.number, {own, true});
    for (Id i = 0; i < alike_operands(owner); ++i) constrain_operand(maker, i, {own, true});
    if (node.operands.empty()) return;
    const Dims dims = graph_[node.operands[0]].dims;
    if (dims.size() < 2) return;
    std::optional<Ordering> wanted;
    if (node.op == Op::transpose) wanted = picked(node.axes, own);
    if (node.op == Op::reduce) wanted = in_rows(node, dims, own);
    if (node.op == Op::reshape) wanted = across_reshape(node.dims, own, dims);
    if (node.op == Op::broadcast) wanted = before_spreading(node, own);
    constrain_operand(id, 0, {kept(wanted), node.op == Op::broadcast, is_urgent_across(node)});
  }

  void pass_on_use(Id user, Id number) {
    const Node& node = graph_[user];
    const Constraint own = operands_[first_operand_[user] + number];
    const Dims dims = graph_[node.operands[number]].dims;
    const Constraint binding = {own.ordering, true, true, own.priority};
    constrain_result(node.operands[number], {own.ordering, false, true, own.priority});
    if (node.op == Op::barrier) return constrain_result(user + 1 + number, binding);
    if (number < alike_operands(node)) {
      // Of arrays that are joined, the largest decides.
      const auto is_larger = [&](Id id) { return elements(graph_[id].dims) > elements(dims); };
      if (node.op == Op::concatenate && std::ranges::any_of(node.operands, is_larger)) return;
      for (Id i = 0; i < alike_operands(node); ++i) constrain_operand(user, i, binding);
      for (Id i = 0; i < result_count(node); ++i)
        constrain_result(result_of(graph_, user, i), binding);
    } else if (node.op == Op::transpose || node.op == Op::reshape) {
      const auto wanted = node.op == Op::transpose ? picked(inverse(node.axes), own.ordering)
                                                   : across_reshape(dims, own.ordering, node.dims);
      constrain_result(
          user, {kept(wanted), node.op == Op::transpose, is_urgent_across(node), own.priority});
    }
  }

  const Graph& graph_;
  Arena& arena_;
  Users users_;
  Dims plain_;  // 0, 1, 2 and so on
  std::vector<Constraint> results_;
  std::vector<Constraint> operands_;  // of each node in turn
  std::vector<std::size_t> first_operand_;
  std::vector<bool> is_fixed_;  // its kernel has one ordering only
  std::vector<Id> becomes_;     // by result of a loop's body: the parameter of the next pass
  std::vector<Id> in_body_;     // by parameter of a loop's condition
  std::deque<Pending> queue_;
  std::ptrdiff_t changes_ = 0;
};

}  // namespace

std::optional<Ordering> aligned(Dims from, Dims ordering, Dims to) {
  if (elements(from) != elements(to) || elements(to) == 0) return std::nullopt;
  const Sizes sources = longer_than_one(from);
  const Sizes targets = longer_than_one(to);
  // A group is a run of dimensions on each side, with the same number of elements.
  Sizes first_target(from.size(), -1);
  Sizes end_target(from.size(), -1);
  for (std::size_t i = 0, j = 0; i < sources.size() && j < targets.size();) {
    const std::int64_t leader = sources[i];
    first_target[leader] = static_cast<std::int64_t>(j);
    std::int64_t left = from[sources[i++]];
    std::int64_t right = to[targets[j++]];
    while (left != right) left < right ? left *= from[sources[i++]] : right *= to[targets[j++]];
    end_target[leader] = static_cast<std::int64_t>(j);
  }
  // A dimension of 1 goes just before the next longer one, or else last.
  Ordering result;
  const auto append = [&](std::int64_t j) {
    for (std::int64_t d = j == 0 ? 0 : targets[j - 1] + 1; d <= targets[j]; ++d)
      result.push_back(d);
  };
  std::int64_t previous = -1;
  for (const std::int64_t d : ordering) {
    if (from[d] == 1) continue;
    if (first_target[d] < 0 && *(std::ranges::find(sources, d) - 1) != previous)
      return std::nullopt;
    for (std::int64_t j = first_target[d]; j < end_target[d]; ++j) append(j);
    previous = d;
  }
  for (std::int64_t d = targets.empty() ? 0 : targets.back() + 1; d < std::ssize(to); ++d)
    result.push_back(d);
  return result;
}

std::optional<Ordering> demanded(const Graph& graph, const Node& node, std::size_t operand) {
  const std::size_t rank = graph[node.operands[operand]].dims.size();
  if (rank < 2) return std::nullopt;
  if (node.op == Op::convolution) {
    const Detail& labels = *node.detail;
    return for_convolution(operand == 0   ? labels.input
                           : operand == 1 ? labels.filter
                                          : labels.output);
  }
  if (node.op == Op::all_to_all && !node.axes.empty() && std::cmp_less(node.axes[0], rank))
    return with_major(rank, node.axes[0]);
  if (node.op == Op::dot && must_sum_last(graph, node, operand))
    return joined(indices(rank, node.axes.subspan(operand, 1)), node.axes.subspan(operand, 1));
  if (node.op == Op::solve && operand == 0 && node.operands.size() == 2) return std::nullopt;
  if (is_opaque(node.op)) return for_opaque(graph, node, rank);
  if (node.op == Op::dot && rank > 2) return indices(rank);
  return std::nullopt;
}

bool is_matrix_layout(Dims permutation) {
  const Dims batch = permutation.first(permutation.size() - 2);
  const auto is_gap = [](std::int64_t a, std::int64_t b) { return b != a + 1; };
  return std::ranges::adjacent_find(batch, is_gap) == batch.end() &&
         !has(batch, std::ssize(permutation) - 1);
}

std::vector<Dims> choose_orderings(const Graph& graph, Arena& arena) {
  return LayoutAssignment(graph, arena).run();
}

}  // namespace hbmfit::compiler
