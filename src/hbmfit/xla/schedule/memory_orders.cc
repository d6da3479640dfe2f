#include <limits>
#include <numeric>
#include <queue>
#include <ranges>
#include <tuple>
#include <utility>

#include "hbmfit/xla/schedule/tasks.h"

namespace hbmfit::compiler {
namespace {

// For each task, those that have it in this list of theirs.
Users inverted(const std::vector<Task>& tasks, Ids Task::* list) {
  Users result{.starts = std::vector<Id>(tasks.size() + 2), .users = {}};
  for (const Task& task : tasks) {
    for (const Id other : task.*list) ++result.starts[other + 2];
  }
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  result.users.resize(result.starts.back());
  for (Id t = 0; t < std::ssize(tasks); ++t) {
    for (const Id other : tasks[t].*list) result.users[result.starts[other + 1]++] = t;
  }
  return result;
}

// `sort` may reorder the tasks that one task needs.
template <typename Sort>
std::vector<Id> visit_from_results(const Tasks& tasks, Sort sort) {
  std::vector<Id> roots;
  for (Id t = 0; t < std::ssize(tasks.all); ++t) {
    if (tasks.all[t].after.empty() && !tasks.all[t].is_result) roots.push_back(t);
  }
  std::vector<Id> results = tasks.results;
  sort(results);
  // What has no use, such as a workspace, must not draw its owner forward.
  std::vector<Id> stack(roots.rbegin(), roots.rend());
  stack.insert(stack.end(), results.rbegin(), results.rend());

  enum class State : std::uint8_t { fresh, open, done };
  std::vector<State> states(tasks.all.size());
  std::vector<Id> order;
  order.reserve(tasks.all.size());
  while (!stack.empty()) {
    const Id task = stack.back();
    if (states[task] == State::fresh) {
      states[task] = State::open;
      FewIds needs;
      for (const Id need : tasks.all[task].before) {
        if (states[need] != State::done) needs.push_back(need);
      }
      if (needs.size() > 1) sort(needs);
      for (const Id need : needs | std::views::reverse) stack.push_back(need);
      continue;
    }
    stack.pop_back();
    if (std::exchange(states[task], State::done) == State::open) order.push_back(task);
  }
  return order;
}

}  // namespace

Tasks tasks_of(const Graph& graph, const Block& block) {
  const Id lowest = block.nodes.empty() ? 0 : std::ranges::min(block.nodes);
  std::vector<Id> places(block.nodes.empty() ? 0 : std::ranges::max(block.nodes) - lowest + 1);
  const auto place_of = [&](Id id) -> Id& { return places[id - lowest]; };
  const auto add_once = [](FewIds& list, Id task) {
    if (std::ranges::find(list, task) == list.end()) list.push_back(task);
  };
  Tasks tasks;
  tasks.all.reserve(block.nodes.size());
  FewIds before;
  FewIds reads;
  for (const Id id : block.nodes) {
    const Node& node = graph[id];
    place_of(id) = static_cast<Id>(tasks.all.size());
    Task& task = tasks.all.emplace_back(Task{id});
    before.clear();
    reads.clear();
    if (node.op == Op::element) before.push_back(place_of(owner_of(graph, id)));
    for (const Id operand : node.operands) {
      add_once(before, place_of(operand));
      add_once(reads, place_of(storage_of(graph, operand)));
    }
    task.before = tasks.arena->ids(before);
    task.reads = same(before, reads) ? task.before : tasks.arena->ids(reads);
    if (node.op == Op::parameter || node.op == Op::constant || node.on_host) continue;
    const bool is_own = storage_of(graph, id) == id;
    task.size = is_own ? bytes_of(node) : 0;
    // XLA counts all of a loop's state as new, even what it only reads.
    Task& owner = tasks.all[place_of(owner_of(graph, id))];
    owner.made += is_own || graph[owner.node].op == Op::loop ? bytes_of(node) : 0;
  }
  tasks.users = inverted(tasks.all, &Task::before);
  for (Id t = 0; t < std::ssize(tasks.all); ++t) tasks.all[t].after = tasks.users[t];
  for (const Id id : block.results) {
    tasks.results.push_back(place_of(id));
    tasks.all[place_of(storage_of(graph, id))].is_result = true;
  }
  return tasks;
}

void read_before_writing(const Graph& graph, const Block& body, Tasks& tasks) {
  std::vector<Task>& all = tasks.all;
  const Users readers = inverted(all, &Task::reads);
  std::vector<FewIds> waiting(all.size());  // by task: those that now wait for it too
  std::vector<Id> follows(all.size(),
                          no_id);  // by task: the last writer that it was found to follow
  std::vector<Id> stack;
  for (Id t = 0; t < std::ssize(all); ++t) {
    const Node& state = graph[all[t].node];
    if (state.op != Op::parameter || elements(state.dims) <= 1) continue;
    Id writer = tasks.results[state.number];
    const Id made = owner_of(graph, storage_of(graph, body.results[state.number]));
    if (graph[made].op == Op::parameter) continue;
    while (all[writer].node != made) {
      if (all[writer].before.empty()) break;
      writer = all[writer].before[0];
    }
    if (all[writer].node != made ||
        std::ranges::all_of(readers[t], [&](Id reader) { return reader == writer; }))
      continue;
    for (stack = {writer}; !stack.empty();) {
      const Id task = stack.back();
      stack.pop_back();
      if (std::exchange(follows[task], t) == t) continue;
      stack.insert(stack.end(), all[task].after.begin(), all[task].after.end());
      stack.insert(stack.end(), waiting[task].begin(), waiting[task].end());
    }
    FewIds before(all[writer].before.begin(), all[writer].before.end());
    for (const Id reader : readers[t]) {
      if (follows[reader] == t || graph[all[reader].node].op == Op::reshape ||
          std::ranges::count(before, reader) > 0)
        continue;
      before.push_back(reader);
      waiting[reader].push_back(writer);
    }
    all[writer].before = tasks.arena->ids(before);
  }
  for (Id t = 0; t < std::ssize(all); ++t) all[t].held_back = tasks.arena->ids(waiting[t]);
}

std::vector<Id> nodes_in(const Graph& graph, const Block& block, const Tasks& tasks, Ids order) {
  std::vector<Id> nodes = block.parameters;
  nodes.reserve(order.size());
  for (const Id task : order) {
    const Id id = tasks.all[task].node;
    const Node& node = graph[id];
    if (node.op == Op::parameter || node.op == Op::element) continue;
    for (Id i = 0; i <= node.results; ++i) nodes.push_back(id + i);
  }
  return nodes;
}

// Of the tasks that are ready, always the one that frees the most memory, net.
std::vector<Id> greedy_order(const Graph& graph, const Tasks& tasks) {
  const std::vector<Task>& all = tasks.all;
  std::vector<Id> waiting(all.size());
  std::vector<Id> unread(all.size());
  const Users readers = inverted(all, &Task::reads);
  for (Id t = 0; t < std::ssize(all); ++t) {
    waiting[t] = static_cast<Id>(all[t].before.size());
    unread[t] = static_cast<Id>(readers[t].size()) + (all[t].is_result ? 1 : 0);
  }
  std::priority_queue<std::tuple<double, std::size_t, Id, Id>> ready;  // the latest wins a tie
  Id clock = 0;
  std::vector<bool> is_returned(all.size());
  for (const Id t : tasks.results) is_returned[t] = true;
  std::vector<double> offered(all.size(), std::numeric_limits<double>::quiet_NaN());
  const auto offer = [&](Id t) {
    // The table of a tuple's addresses counts too, which settles many ties.
    constexpr double address = 8;
    double freed = -all[t].made - address * graph[all[t].node].results;
    for (const Id read : all[t].reads) freed += unread[read] == 1 ? all[read].size : 0;
    const Node& node = graph[all[t].node];
    const bool is_scalar = node.results == 0 && elements(node.dims) == 1;
    if (std::exchange(offered[t], freed) == freed) return;
    // An element that nothing takes is no user, but the block's result is one.
    const auto is_unused = [&](Id e) { return all[e].after.empty() && !all[e].is_result; };
    const std::size_t users =
        all[t].after.size() + (is_returned[t] ? 1 : 0) -
        (node.results > 0 ? std::ranges::count_if(all[t].after, is_unused) : 0);
    ready.emplace(is_scalar ? std::numeric_limits<double>::max() : freed, is_scalar ? 0 : users,
                  ++clock, t);
  };
  for (Id t = 0; t < std::ssize(all); ++t) {
    if (waiting[t] == 0) offer(t);
  }
  std::vector<Id> order;
  order.reserve(all.size());
  while (!ready.empty()) {
    const Id t = std::get<3>(ready.top());
    ready.pop();
    if (std::exchange(waiting[t], -1) < 0) continue;
    order.push_back(t);
    bool frees = false;
    for (const Id read : all[t].reads) frees |= --unread[read] == 1;
    for (const Ids next : {all[t].after, all[t].held_back}) {
      for (const Id task : next) {
        if (--waiting[task] == 0) offer(task);
      }
    }
    for (const Id operand : frees ? all[t].before : Ids()) {
      for (const Id user : all[operand].after) {
        if (waiting[user] == 0) offer(user);
      }
    }
  }
  return order;
}

// First the operands whose own sources have the most other users, and then the most bytes.
std::vector<Id> depth_first_order(const Tasks& tasks, Ids in_post_order) {
  const std::vector<Task>& all = tasks.all;
  std::vector<std::pair<double, double>> weights(all.size());
  double so_far = 0;
  for (const Id t : in_post_order) {
    const Task& task = all[t];
    if (task.before.empty() && task.made == 0) continue;
    const auto uses = static_cast<double>(task.after.size()) + (task.is_result ? 1 : 0);
    auto& [users, bytes] = weights[t] = {std::max(uses - 1, 0.0), task.made};
    so_far += task.made;
    for (const Id earlier : task.before) {
      users += weights[earlier].first;
      bytes += weights[earlier].second;
    }
    weights[t] = {std::min(users, static_cast<double>(all.size())), std::min(bytes, so_far)};
  }
  return visit_from_results(tasks, [&](std::span<Id> list) {
    std::ranges::sort(
        list, [&](Id a, Id b) { return std::tie(weights[b], a) < std::tie(weights[a], b); });
  });
}

std::vector<Id> post_order(const Tasks& tasks) {
  return visit_from_results(tasks, [](std::span<Id>) {});
}

}  // namespace hbmfit::compiler
