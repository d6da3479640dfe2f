#include <map>
#include <set>

#include "hbmfit/xla/passes.h"
#include "hbmfit/xla/schedule/occupancy.h"

namespace hbmfit::compiler {
namespace {

class CopyInsertion {
 public:
  CopyInsertion(Graph& graph, Order order, Backend backend)
      : graph_(graph),
        order_(order),
        is_cautious_(backend == Backend::gpu),
        callers_(callers_of(graph)) {}

  void run() {
    for (block_ = 0; block_ < std::ssize(graph_.blocks); ++block_) {
      if (order_ == Order::final && is_cautious_) drop_needless_copies();
      protect_operands();
      if (order_ == Order::final) place_results();
    }
  }

 private:
  // A result that is copied into its place at the very end.
  struct Move {
    std::size_t result;
    Id source;  // a buffer
    Id target;
  };

  Block& block() { return graph_.blocks[block_]; }

  // A filler is made again rather than copied.
  Id copy_of(Id value) {
    const Node like = graph_[value];
    Node node = graph_[storage_of(graph_, value)];
    if (!is_filler(graph_, storage_of(graph_, value)) || !same(node.dims, like.dims)) {
      node = {.op = Op::copy,
              .on_host = like.on_host,
              .type = like.type,
              .dims = like.dims,
              .operands = graph_.arena->ids({&value, 1}),
              .source = like.source};
    }
    graph_.nodes.push_back(node);
    return graph_.size() - 1;
  }

  // By storage or by buffer, as `holder` says: the place of its last use.
  template <typename Holder>
  void find_last_uses(Holder holder) {
    last_use_.resize(graph_.nodes.size());
    place_.resize(graph_.nodes.size());
    for (Id at = 0; at < std::ssize(block().nodes); ++at) {
      const Id id = block().nodes[at];
      last_use_[id] = place_[id] = at;
      if (graph_[id].op == Op::reshape) continue;
      for (const Id operand : graph_[id].operands) last_use_[holder(graph_, operand)] = at;
    }
    for (const Id id : block().results)
      last_use_[holder(graph_, id)] = static_cast<Id>(block().nodes.size());
  }

  std::vector<bool> writable_parameters() {
    std::vector<bool> writable(block().parameters.size());
    for (std::size_t i = 0; i < block().results.size(); ++i) {
      const Id target = target_of(graph_, block_, i, callers_[block_]);
      if (target != no_id) writable[graph_[target].number] = target != block().results[i];
    }
    return writable;
  }

  // Whether the node at this place needs every earlier reader of a value, so that it comes after
  // them in any order.
  bool follows_all_readers(Id place, Id storage) {
    const Id writer = block().nodes[place];
    const auto reads = [&](Id id) {
      return graph_[id].op != Op::reshape && std::ranges::any_of(graph_[id].operands, [&](Id in) {
               return storage_of(graph_, in) == storage;
             });
    };
    needed_by_.resize(graph_.nodes.size(), no_id);
    needed_by_[writer] = writer;
    for (Id at = place; at > place_[storage]; --at) {
      const Id id = block().nodes[at];
      if (needed_by_[id] != writer) {
        if (reads(id)) return false;
        continue;
      }
      needed_by_[owner_of(graph_, id)] = writer;
      for (const Id operand : graph_[id].operands) needed_by_[operand] = writer;
    }
    return true;
  }

  // Those whose source, in the order that was chosen, is dead by the time that the copy is written.
  void drop_needless_copies() {
    const auto is_copy = [&](Id id) { return graph_[id].op == Op::copy; };
    if (std::ranges::none_of(block().nodes, is_copy)) return;
    find_last_uses(storage_of);
    const std::vector<bool> writable = writable_parameters();
    std::set<Id> overwritten;
    std::set<Id> dropped;
    for (const Id id : block().nodes) {
      if (graph_[id].overwrites == no_id) continue;
      const Id owner = owner_of(graph_, id);
      const Id operand = graph_[owner].operands[graph_[id].overwrites];
      if (!is_copy(operand)) {
        overwritten.insert(storage_of(graph_, operand));
        continue;
      }
      const Id source = storage_of(graph_, graph_[operand].operands[0]);
      if (is_read_only(source, writable) || last_use_[source] >= place_[owner] ||
          !overwritten.insert(source).second)
        continue;
      const std::span<Id> operands = graph_.arena->keep(graph_[owner].operands);
      operands[graph_[id].overwrites] = graph_[operand].operands[0];
      graph_[owner].operands = operands;
      dropped.insert(operand);
    }
    std::erase_if(block().nodes, [&](Id id) { return dropped.contains(id); });
  }

  bool is_read_only(Id storage, const std::vector<bool>& writable) const {
    const Node& node = graph_[storage];
    return node.op == Op::constant || (node.op == Op::parameter && !writable[node.number]);
  }

  void protect_operands() {
    std::map<Id, Id> writers;  // by storage: how many are still to come
    for (const Id id : block().nodes) {
      if (graph_[id].overwrites == no_id) continue;
      ++writers[storage_of(graph_, graph_[owner_of(graph_, id)].operands[graph_[id].overwrites])];
    }
    if (writers.empty()) return;
    find_last_uses(storage_of);
    const std::vector<bool> writable = writable_parameters();
    std::vector<Id> nodes;
    nodes.reserve(block().nodes.size());
    for (Id at = 0; at < std::ssize(block().nodes); ++at) {
      const Id owner = block().nodes[at];
      FewIds operands;
      for (Id i = 0; graph_[owner].op != Op::element && i < result_count(graph_[owner]); ++i) {
        const Id value = result_of(graph_, owner, i);
        const Id number = graph_[value].overwrites;
        if (number == no_id) continue;
        if (operands.empty())
          operands.assign(graph_[owner].operands.begin(), graph_[owner].operands.end());
        const Id storage = storage_of(graph_, operands[number]);
        const Op op = graph_[storage].op;
        // Each branch of a conditional may take it, as only one runs.
        const bool is_branching = graph_[owner].op == Op::conditional;
        const auto is_it = [&](Id id) { return storage_of(graph_, id) == storage; };
        const bool is_shared =
            --writers[storage] > 0 || std::ranges::count_if(operands, is_it) >
                                          (is_branching ? std::ssize(graph_[owner].blocks) : 1);
        const bool may_wait = !is_cautious_ || graph_[owner].op == Op::dot || is_branching ||
                              (op == Op::parameter && block_ != 0);
        const bool is_free = (order_ == Order::open && may_wait) ||
                             (last_use_[storage] <= at &&
                              (order_ == Order::final || follows_all_readers(at, storage)));
        if (!is_shared && !is_read_only(storage, writable) && is_free) continue;
        if (graph_[owner].op == Op::dot || is_branching) {
          graph_[value].overwrites = no_id;
        } else {
          nodes.push_back(operands[number] = copy_of(operands[number]));
        }
      }
      if (!operands.empty()) graph_[owner].operands = graph_.arena->ids(operands);
      nodes.push_back(owner);
    }
    block().nodes = std::move(nodes);
  }

  // Whether the node that starts a buffer can write it over the target as it reads that.
  bool can_replace(Id first, Id target) const {
    const Node& node = graph_[owner_of(graph_, first)];
    if (node.op != Op::fusion) return false;
    for (std::size_t k = 0; k < node.operands.size(); ++k) {
      if (buffer_of(graph_, node.operands[k]) == target &&
          (k >= 64 || ((node.detail->overwritable >> k) & 1U) == 0))
        return false;
    }
    return true;
  }

  void place_results() {
    find_last_uses(buffer_of);
    const auto end = static_cast<Id>(block().nodes.size());
    std::vector<bool> claimed(graph_.nodes.size());
    std::vector<Move> moves;
    std::multimap<Id, Id> copies;  // by the place that they follow
    for (std::size_t i = 0; i < block().results.size(); ++i) {
      const Id result = block().results[i];
      const Id target = target_of(graph_, block_, i, callers_[block_]);
      const Id first = buffer_of(graph_, result);
      if (first == target) continue;
      const Id made = place_[owner_of(graph_, first)];
      const Id freed = target == no_id ? -1 : last_use_[target];
      const bool is_taken =
          claimed[first] || graph_[first].op == Op::parameter || graph_[first].op == Op::constant;
      if (!is_taken && (freed < made || (freed == made && can_replace(first, target)))) {
        claimed[first] = true;
        continue;
      }
      if (is_taken || freed == end) {
        moves.push_back({i, first, target});
      } else {
        copies.emplace(std::max(freed, place_[result]), block().results[i] = copy_of(result));
      }
    }
    std::vector<Id> nodes;
    auto next = copies.begin();
    for (Id at = 0; at <= end; ++at) {
      // Elements stay with their owner.
      const bool is_gap = at == end || graph_[block().nodes[at]].op != Op::element;
      for (; is_gap && next != copies.end() && (next->first < at || at == end); ++next)
        nodes.push_back(next->second);
      if (at < end) nodes.push_back(block().nodes[at]);
    }
    block().nodes = std::move(nodes);
    append_moves(std::move(moves));
  }

  // A parameter is overwritten only once it has been read; where two wait for each other, one is
  // set aside first.
  void append_moves(std::vector<Move> moves) {
    const auto copy_result = [&](const Move& move) {
      Id& result = block().results[move.result];
      block().nodes.push_back(result = copy_of(result));
    };
    std::map<Id, Id> readers;
    for (const Move& move : moves) ++readers[move.source];
    while (!moves.empty()) {
      const auto done = std::erase_if(moves, [&](const Move& move) {
        if (move.target != no_id && readers[move.target] > 0) return false;
        copy_result(move);
        --readers[move.source];
        return true;
      });
      if (done > 0) continue;
      Move& aside = *std::ranges::find_if(
          moves, [&](const Move& move) { return graph_[move.source].op == Op::parameter; });
      copy_result(aside);
      --readers[aside.source];
      ++readers[aside.source = block().results[aside.result]];
    }
  }

  Graph& graph_;
  Order order_;
  bool is_cautious_;  // before a schedule is chosen, it copies whatever some order would need
  std::vector<Id> callers_;
  Id block_ = 0;
  std::vector<Id> last_use_;
  std::vector<Id> place_;
  std::vector<Id> needed_by_;
};

}  // namespace

void insert_copies(Graph& graph, Order order, Backend backend) {
  CopyInsertion(graph, order, backend).run();
}

void pair_donations(Graph& graph) {
  const Block& entry = graph.blocks[0];
  Signature& signature = graph.signature;
  const auto kind_of = [&](Id id) { return std::pair(bytes_of(graph[id]), graph[id].on_host); };
  std::vector<bool> is_paired(entry.parameters.size());
  for (std::size_t i = 0; i < entry.results.size(); ++i) {
    Id& number = signature.aliases[i];
    if (number == no_id) continue;
    const bool holds =
        !is_paired[number] && kind_of(entry.parameters[number]) == kind_of(entry.results[i]);
    is_paired[number] = is_paired[number] || holds;
    signature.donors[number] = true;
    if (!holds) number = no_id;
  }
  std::multimap<std::pair<double, bool>, Id> unpaired;
  for (Id number = 0; number < std::ssize(entry.parameters); ++number) {
    if (signature.donors[number] && !is_paired[number])
      unpaired.emplace(kind_of(entry.parameters[number]), number);
  }
  for (std::size_t i = 0; i < entry.results.size(); ++i) {
    const auto donor = unpaired.lower_bound(kind_of(entry.results[i]));
    if (signature.aliases[i] != no_id || donor == unpaired.end() ||
        donor->first != kind_of(entry.results[i]))
      continue;
    signature.aliases[i] = donor->second;
    unpaired.erase(donor);
  }
}

}  // namespace hbmfit::compiler
