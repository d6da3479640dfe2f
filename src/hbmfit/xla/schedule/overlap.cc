#include <cmath>
#include <queue>
#include <tuple>

#include "hbmfit/xla/schedule/occupancy.h"
#include "hbmfit/xla/schedule/tasks.h"

namespace hbmfit::compiler {
namespace {

// Of the tasks that are ready, the last so many are weighed. With thousands of weights to update,
// weighing all would take quadratic time.
constexpr std::size_t most_weighed = 128;

// XLA's own estimates, in microseconds, as it logs them for an H100. They decide the order, so it
// does not matter where they are wrong.
constexpr double handover = 1;  // from any operation to its user, and of a start or a done
constexpr double library_call = 10;
constexpr double unknown_cost = 0.01;
constexpr double collective_start = 30;
constexpr double share_of_links = 0.75;
constexpr double share_of_flops = 0.7;

bool takes_no_time(Op op) {
  return op == Op::element || op == Op::reshape || op == Op::constant || op == Op::parameter;
}

double cost_of(const Graph& graph, const Node& node, const Machine& machine) {
  if (takes_no_time(node.op)) return 0;
  if (is_collective(node.op) || node.op == Op::done) return handover;
  if (node.op == Op::convolution || node.op == Op::kernel) return library_call;
  if (node.op == Op::fusion) return std::max(node.detail->microseconds, unknown_cost);
  if (node.op != Op::dot) return unknown_cost;
  return 1e6 * kernel_seconds(graph, node, machine) / share_of_flops;
}

double latency_of(const Graph& graph, Id start, const Machine& machine) {
  const double passes = graph[start].op == Op::all_reduce ? 2 : 1;
  return collective_start +
         1e6 * passes * moved_bytes(graph, start) / (share_of_links * machine.link_speed);
}

bool has_collective(const Graph& graph, const Node& node) {
  return is_collective(node.op) || std::ranges::any_of(node.blocks, [&](Id block) {
           return std::ranges::any_of(graph.blocks[block].nodes,
                                      [&](Id id) { return has_collective(graph, graph[id]); });
         });
}

// It works from the end of the block back, so a task is ready once all its users are placed, and
// time runs backwards. One collective is under way at a time, and none across a loop that has its
// own.
class LatencyHidingScheduler {
 public:
  LatencyHidingScheduler(const Graph& graph, const Tasks& tasks, const Machine& machine,
                         std::span<const double> inner_peaks, double room)
      : graph_(graph),
        all_(tasks.all),
        inner_peaks_(inner_peaks),
        room_(room),
        states_(all_.size()) {
    for (Id t = 0; t < std::ssize(all_); ++t) {
      const Node& node = graph[all_[t].node];
      State& state = states_[t];
      state.users_left = static_cast<Id>(all_[t].after.size());
      state.is_start = is_collective(node.op);
      state.is_done = node.op == Op::done;
      state.needs_links = !node.blocks.empty() && has_collective(graph, node);
      state.has_views = node.op == Op::dot && node.dims.size() > 3;
      state.cost = cost_of(graph, node, machine);
      if (state.is_start) state.latency = latency_of(graph, all_[t].node, machine);
      for (const Id earlier : all_[t].before) {
        const State& source = states_[earlier];
        state.depth = std::max(state.depth, source.depth + (source.is_start ? source.latency : 0));
        state.follows_done = state.follows_done || source.is_done;
      }
      if (all_[t].is_result) set_live(t, true);
    }
  }

  std::vector<Id> run() {
    for (Id t = 0; t < std::ssize(all_); ++t) {
      if (all_[t].after.empty()) release(t);
    }
    while (!ready_.empty() || !free_.empty() || !dones_.empty() || !starts_.empty()) {
      if (free_.empty()) {
        const Id best = choose();
        list_of(best).erase(std::ranges::lower_bound(list_of(best), best));
        free_.push_back(best);
      }
      const Id task = free_.back();
      free_.pop_back();
      place(task);
    }
    std::ranges::reverse(order_);
    return std::move(order_);
  }

 private:
  struct State {
    Id users_left = 0;
    double cost = 0;
    double latency = handover;  // until its users can begin
    double depth = 0;           // the latencies of the longest chain of collectives before it
    double ready_at = 0;
    bool is_start = false;
    bool is_done = false;
    bool needs_links = false;
    bool has_views = false;  // XLA reshapes its operands, to give the library one batch dimension
    bool follows_done = false;
    bool is_live = false;
  };

  void release(Id task) {
    State& state = states_[task];
    if (state.ready_at > now_) awaited_.push(state.ready_at);
    if (takes_no_time(graph_[all_[task].node].op)) return free_.push_back(task);
    std::vector<Id>& list = list_of(task);
    list.insert(std::ranges::upper_bound(list, task), task);
  }

  std::vector<Id>& list_of(Id task) {
    return states_[task].is_done ? dones_ : states_[task].is_start ? starts_ : ready_;
  }

  void set_live(Id task, bool is_live) {
    if (states_[task].is_live != is_live) live_ += is_live ? all_[task].size : -all_[task].size;
    states_[task].is_live = is_live;
  }

  // An owner's elements come just after it.
  Id last_result(Id task) const { return task + graph_[all_[task].node].results; }

  void place(Id task) {
    const State& state = states_[task];
    order_.push_back(task);
    const double begun = std::max(now_, state.ready_at);
    now_ = begun + state.cost;
    while (!awaited_.empty() && awaited_.top() <= now_) awaited_.pop();
    if (state.is_done) in_flight_ = all_[task].before[0];
    if (task == in_flight_) in_flight_ = no_id;
    for (Id t = task; graph_[all_[task].node].op != Op::element && t <= last_result(task); ++t)
      set_live(t, false);
    for (const Id read : all_[task].reads) set_live(read, true);
    for (const Id earlier : all_[task].before) {
      states_[earlier].ready_at = (state.has_views ? now_ : begun) + states_[earlier].latency;
      if (--states_[earlier].users_left == 0) release(earlier);
    }
  }

  // The net change in live memory, and the most that it rises meanwhile.
  std::pair<double, double> growth(Id task) const {
    double added = 0;
    double freed = 0;
    for (const Id read : all_[task].reads) added += states_[read].is_live ? 0 : all_[read].size;
    for (Id t = task; t <= last_result(task); ++t) freed += states_[t].is_live ? all_[t].size : 0;
    return {added - freed, std::max(added, inner_peaks_[task])};
  }

  // The greatest goes first.
  auto rank(Id task, bool is_backed_up) const {
    const State& state = states_[task];
    const bool minds_memory = live_ > room_ / 2;
    const auto [net, rise] = minds_memory ? growth(task) : std::pair(0.0, 0.0);
    Id released = 0;
    for (const Id earlier : all_[task].before)
      released += state.has_views || states_[earlier].users_left == 1 ? 1 : 0;
    return std::tuple(live_ >= room_ ? -net : 0, live_ + rise <= room_, state.is_done,
                      -std::max(state.ready_at - now_, 0.0),
                      !state.is_start || state.depth != 0 || is_backed_up,
                      state.is_start && is_backed_up, state.depth,
                      awaited_.empty() ? 0 : -std::abs(awaited_.top() - now_ - state.cost),
                      state.follows_done, released, net < 0, task);
  }

  Id choose() const {
    const bool is_busy = in_flight_ != no_id;
    std::optional<decltype(rank(0, false))> highest;
    for (const Ids list : {Ids(ready_), Ids(starts_), is_busy ? Ids() : Ids(dones_)}) {
      for (const Id task : list.last(std::min(list.size(), most_weighed))) {
        if (is_busy && states_[task].needs_links) continue;
        if (const auto own = rank(task, is_busy && !dones_.empty()); own > highest) highest = own;
      }
    }
    return std::get<std::tuple_size_v<decltype(rank(0, false))> - 1>(*highest);
  }

  const Graph& graph_;
  const std::vector<Task>& all_;
  std::span<const double> inner_peaks_;
  double room_;
  std::vector<State> states_;
  // Those that are ready, in order: the ends of collectives, their starts, and the rest.
  std::vector<Id> dones_;
  std::vector<Id> starts_;
  std::vector<Id> ready_;
  std::vector<Id> free_;  // ready, and to be placed at once
  std::vector<Id> order_;
  std::priority_queue<double, std::vector<double>, std::greater<>> awaited_;  // their `ready_at`
  double now_ = 0;
  double live_ = 0;
  Id in_flight_ = no_id;  // the start that is awaited, which is always ready
};

}  // namespace

std::vector<Id> overlapping_order(const Graph& graph, const Tasks& tasks, const Machine& machine,
                                  std::span<const double> inner_peaks, double room) {
  return LatencyHidingScheduler(graph, tasks, machine, inner_peaks, room).run();
}

}  // namespace hbmfit::compiler
