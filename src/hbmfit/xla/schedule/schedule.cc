#include <array>
#include <limits>

#include "hbmfit/xla/passes.h"
#include "hbmfit/xla/schedule/occupancy.h"
#include "hbmfit/xla/schedule/tasks.h"
namespace hbmfit::compiler {
namespace {

// A collective needs its operands until it is done.
void add_done(Graph& graph, Id id) {
  const Node start = graph[id];
  std::vector<Id> operands = {id};
  if (graph[result_of(graph, id, 0)].overwrites == no_id)
    operands.insert(operands.end(), start.operands.begin(), start.operands.end());
  graph.nodes.push_back({.op = Op::done,
                         .type = start.type,
                         .dims = start.dims,
                         .operands = graph.arena->ids(operands),
                         .source = start.source,
                         .results = start.results});
  for (Id i = 0; i < start.results; ++i) {
    Node result = graph[id + 1 + i];
    result.overwrites = no_id;
    graph.nodes.push_back(result);
  }
}

void make_asynchronous(Graph& graph) {
  std::vector<Id> done(graph.nodes.size(), no_id);
  const auto awaited = [&](Id id) { return done[id] == no_id ? id : done[id]; };
  for (Block& block : graph.blocks) {
    std::vector<Id> nodes;
    for (const Id id : block.nodes) {
      nodes.push_back(id);
      if (std::ranges::any_of(graph[id].operands, [&](Id in) { return done[in] != no_id; })) {
        std::vector<Id> operands(graph[id].operands.size());
        std::ranges::transform(graph[id].operands, operands.begin(), awaited);
        graph[id].operands = graph.arena->ids(operands);
      }
      const Id start = owner_of(graph, id);
      if (!is_collective(graph[start].op) || id != start + graph[start].results) continue;
      const Id first = graph.size();
      add_done(graph, start);
      for (Id i = 0; i <= graph[start].results; ++i) nodes.push_back(done[start + i] = first + i);
    }
    block.nodes = std::move(nodes);
    std::ranges::transform(block.results, block.results.begin(), awaited);
  }
}

bool awaits_collective(const Graph& graph, const Block& block) {
  return std::ranges::any_of(block.nodes, [&](Id id) { return graph[id].op == Op::done; });
}

// A buffer that is only filled is made just before it is needed.
void sink_fillers(Graph& graph) {
  std::vector<bool> is_waiting(graph.nodes.size());
  for (Block& block : graph.blocks) {
    std::vector<Id> nodes;
    const auto place = [&](Id id) {
      if (is_waiting[id]) nodes.push_back(id);
      is_waiting[id] = false;
    };
    for (const Id id : block.nodes) {
      for (const Id operand : graph[id].operands) place(operand);
      is_waiting[id] = is_filler(graph, id);
      if (!is_waiting[id]) nodes.push_back(id);
    }
    for (const Id id : block.results) place(id);
    block.nodes = std::move(nodes);
  }
}

}  // namespace

// One method serves all the blocks: the one with the lowest peak.
double keep_memory_low(Graph& graph, const Machine& machine) {
  if (machine.backend == Backend::gpu) make_asynchronous(graph);
  constexpr std::size_t methods = 3;
  const std::vector<Id> callers = callers_of(graph);
  std::vector<Occupancy> occupancies(methods, Occupancy(graph));
  std::vector<std::array<std::vector<Id>, methods>> orders(graph.blocks.size());
  for (auto b = static_cast<Id>(graph.blocks.size()); b-- > 0;) {
    // A loop's condition, mostly.
    if (graph.blocks[b].nodes.size() <= graph.blocks[b].parameters.size() + 1) {
      for (std::size_t m = 0; m < methods; ++m)
        occupancies[m].measure(b, orders[b][m] = graph.blocks[b].nodes);
      continue;
    }
    Tasks tasks = tasks_of(graph, graph.blocks[b]);
    if (machine.backend == Backend::gpu && b != 0 && graph[callers[b]].op == Op::loop &&
        graph[callers[b]].blocks[1] == b && !awaits_collective(graph, graph.blocks[b]))
      read_before_writing(graph, graph.blocks[b], tasks);
    const std::vector<Id> plain = post_order(tasks);
    orders[b] = {greedy_order(graph, tasks), depth_first_order(tasks, plain), plain};
    for (std::size_t m = 0; m < methods; ++m) {
      orders[b][m] = nodes_in(graph, graph.blocks[b], tasks, orders[b][m]);
      occupancies[m].measure(b, orders[b][m]);
    }
  }
  const auto best =
      std::ranges::min_element(occupancies, {}, [](const Occupancy& o) { return o.peak(0); }) -
      occupancies.begin();
  for (std::size_t b = 0; b < orders.size(); ++b)
    graph.blocks[b].nodes = std::move(orders[b][best]);
  return occupancies[best].peak(0);
}

// XLA leaves a block with no collective as it is.
std::optional<double> hide_collectives(Graph& graph, const Machine& machine, double peak) {
  if (machine.backend == Backend::tpu) {
    defer_scatters(graph, machine);
    sink_fillers(graph);
    return std::nullopt;
  }
  const auto has_collective = [&](const Block& block) { return awaits_collective(graph, block); };
  if (std::ranges::none_of(graph.blocks, has_collective)) return peak;
  const double room = room_of(graph, machine).value_or(std::numeric_limits<double>::max());
  Occupancy after(graph);
  const auto overlapped = [&](const Block& block) {
    const Tasks tasks = tasks_of(graph, block);
    std::vector<double> inner_peaks;
    inner_peaks.reserve(block.nodes.size());
    for (const Id id : block.nodes) inner_peaks.push_back(after.inner_peak(graph[id]));
    return nodes_in(graph, block, tasks,
                    overlapping_order(graph, tasks, machine, inner_peaks, room));
  };
  std::vector<std::vector<Id>> orders(graph.blocks.size());
  for (auto b = static_cast<Id>(graph.blocks.size()); b-- > 0;) {
    const Block& block = graph.blocks[b];
    orders[b] = has_collective(block) ? overlapped(block) : block.nodes;
    after.measure(b, orders[b]);
  }
  if (after.peak(0) > std::max(room, peak)) return peak;
  for (std::size_t b = 0; b < orders.size(); ++b) graph.blocks[b].nodes = std::move(orders[b]);
  return after.peak(0);
}

}  // namespace hbmfit::compiler
