#pragma once

#include "hbmfit/ir/graph.h"
#include "hbmfit/xla/machine.h"

namespace hbmfit::compiler {

// A node of one block, as a scheduler sees it. Tasks refer to one another by their places.
struct Task {
  Id node = no_id;
  Ids before{};            // each once, in the order of its operands
  Ids after{};             // its users
  Ids held_back{};         // others that have it in `before`
  Ids reads{};             // the tasks whose memory it reads, each once
  double size = 0;         // of the array that it is, unless that is another's memory
  double made = 0;         // of all its results
  bool is_result = false;  // its memory outlasts the block
};

struct Tasks {
  std::vector<Task> all;
  std::vector<Id> results;
  // These hold the tasks' lists.
  Users users{};
  std::unique_ptr<Arena> arena = std::make_unique<Arena>(nullptr);
};

Tasks tasks_of(const Graph& graph, const Block& block);

// For a loop's body: whatever reads a part of the state goes before whatever makes the next one,
// where it can, so that the two share memory. A task may then wait for one that is listed after it.
// XLA: LoopScheduleLinearizer.
void read_before_writing(const Graph& graph, const Block& body, Tasks& tasks);

// The block's nodes in this order, but parameters first, and elements just after their owner.
std::vector<Id> nodes_in(const Graph& graph, const Block& block, const Tasks& tasks, Ids order);

// Each gives the places of the tasks, in order. These three are XLA's, which tries them all.
std::vector<Id> greedy_order(const Graph& graph, const Tasks& tasks);
std::vector<Id> depth_first_order(const Tasks& tasks, Ids in_post_order);
std::vector<Id> post_order(const Tasks& tasks);

// XLA's latency-hiding scheduler, which otherwise keeps to the order that the tasks are in. It
// minds memory only near `room`. `inner_peaks` is by task.
std::vector<Id> overlapping_order(const Graph& graph, const Tasks& tasks, const Machine& machine,
                                  std::span<const double> inner_peaks, double room);

}  // namespace hbmfit::compiler
