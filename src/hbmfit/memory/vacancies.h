#pragma once

#include <array>
#include <limits>
#include <vector>

#include "hbmfit/memory/memory_map.h"

namespace hbmfit::memory {

// The stretches of time in which allocations stand empty, so that one with room for a range is
// found without asking each in turn. One allocation's vacancies may not share a step.
//
// A vacancy is filed under the roundest step in it, which leaves few places to look for one that
// holds a given range. Under each such step, a binary trie over the allocations' numbers keeps the
// earliest start and the latest end below every node.
class Vacancies {
 public:
  // Steps are from 0 to `last_step`, and allocations below `allocations`.
  Vacancies(std::int32_t last_step, Id allocations);

  void add(Id allocation, LiveRange vacancy);
  void remove(Id allocation, LiveRange vacancy);

  // The highest allocation under `below` with a vacancy that holds the range; else no_id.
  Id highest_with_room(LiveRange range, Id below) const;

 private:
  static constexpr LiveRange nothing = {std::numeric_limits<std::int32_t>::max(), -1};

  // One that empties stays, since the same step nearly always gets what is left of the vacancy.
  struct Node {
    LiveRange hull = nothing;
    std::array<Id, 2> children = {no_id, no_id};
  };

  void set(std::uint32_t step, Id allocation, LiveRange vacancy);
  void search(Id node, Id low, Id width, LiveRange range, Id below, Id& best) const;

  Id width_;
  std::vector<Id> roots_;  // by step, plus one
  std::vector<Node> nodes_;
};

}  // namespace hbmfit::memory
