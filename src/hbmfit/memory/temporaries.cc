#include "hbmfit/memory/temporaries.h"

#include <algorithm>
#include <queue>
#include <tuple>

namespace hbmfit::memory {
namespace {

// Replays the births and deaths of values, and gathers them into the blocks of a heap.
class Replay {
 public:
  Replay(const Schedule& schedule, const Values& values, const std::vector<LiveRange>& ranges,
         SharingRules& sharing, std::span<const Id> buffers)
      : schedule_(schedule),
        values_(values),
        ranges_(ranges),
        sharing_(sharing),
        positions_(values.buffers.size(), no_id),
        states_(buffers.size()) {
    for (Id position = 0; position < std::ssize(buffers); ++position)
      positions_[buffers[position]] = position;
  }

  void run(std::vector<Id> births) {
    std::ranges::sort(births, {},
                      [&](Id id) { return std::tuple(ranges_[id].first, ranges_[id].last, id); });
    blocks_.reserve(states_.size());
    for (const Id value : births) {
      free_before(ranges_[value].first);
      allocate(value);
    }
    free_before(schedule_.end() + 1);
  }

  const std::vector<HeapBlock>& blocks() const { return blocks_; }
  Id block_of(std::size_t position) const { return states_[position].block; }

 private:
  struct State {
    Id block = no_id;
    bool is_taken_over = false;
  };
  struct Founder {
    Id value = 0;
    std::int64_t birth = 0;
  };

  // Null if the value is not in this heap.
  State* state_of(Id value) {
    const Id position = positions_[values_.values[value].buffer];
    return position == no_id ? nullptr : &states_[position];
  }

  bool is_alone(Id value) const { return values_.buffers[values_.values[value].buffer].count == 1; }

  // Gives the block of the first operand that the value may overwrite, or no_id.
  Id take_over_operand(Id value) {
    const Step step = values_.values[value].step;
    if (!is_alone(value) || !sharing_.can_overwrite(step)) return no_id;
    for (std::size_t i = 0; i < schedule_.operand_count(step); ++i) {
      const Step source = schedule_.operand(step, i);
      const Id operand = values_.held_by(source)[0];
      // XLA does not look through a bitcast or a tuple's element here.
      if (ranges_[operand].last != step || values_.values[operand].step != source ||
          !is_alone(operand))
        continue;
      State* const state = state_of(operand);
      if (state == nullptr || state->block == no_id || state->is_taken_over ||
          !sharing_.may_overwrite(value, operand))
        continue;
      state->is_taken_over = true;
      note_death(operand, state->block);
      return state->block;
    }
    return no_id;
  }

  void allocate(Id value) {
    Id& id = state_of(value)->block;
    if (id == no_id) id = take_over_operand(value);
    if (id == no_id) {
      id = static_cast<Id>(blocks_.size());
      blocks_.push_back({.size = values_.buffers[values_.values[value].buffer].size});
      founders_.push_back({value, events_});
    }
    auto& ranges = blocks_[id].ranges;
    if (!ranges.empty() && ranges_[value].first <= ranges.back().last + 1) {
      ranges.back().last = std::max(ranges.back().last, ranges_[value].last);
    } else {
      ranges.push_back(ranges_[value]);
    }
    deaths_.emplace(ranges_[value].last, events_++, value);
  }

  void free_before(Step step) {
    for (; !deaths_.empty() && std::get<0>(deaths_.top()) < step; deaths_.pop()) {
      const Id value = std::get<2>(deaths_.top());
      if (const State* const state = state_of(value); !state->is_taken_over)
        note_death(value, state->block);
    }
  }

  void note_death(Id value, Id block) {
    blocks_[block].whole_duration = events_++ - founders_[block].birth;
    if (founders_[block].value == value)
      blocks_[block].first_duration = blocks_[block].whole_duration;
  }

  using Death = std::tuple<Step, Id, Id>;  // when, the event of its birth, and the value

  const Schedule& schedule_;
  const Values& values_;
  const std::vector<LiveRange>& ranges_;
  SharingRules& sharing_;
  std::vector<Id> positions_;  // by buffer, among those of this heap
  std::vector<State> states_;  // by position
  std::vector<HeapBlock> blocks_;
  std::vector<Founder> founders_;  // as blocks_
  std::priority_queue<Death, std::vector<Death>, std::greater<>> deaths_;
  Id events_ = 0;  // XLA measures a life in births and deaths, not in steps
};

}  // namespace

HeapLayout place_temporaries(const Schedule& schedule, const Values& values,
                             const std::vector<LiveRange>& ranges, SharingRules& sharing,
                             std::span<const Id> buffers, Bytes alignment) {
  std::vector<Id> arrays;
  for (const Id buffer : buffers) {
    const auto members = values.members_of(buffer);
    if (!values.values[members[0]].part->shape->is_tuple)
      arrays.insert(arrays.end(), members.begin(), members.end());
  }
  Replay replay(schedule, values, ranges, sharing, buffers);
  replay.run(std::move(arrays));
  const HeapLayout heap = pack_heap(replay.blocks(), alignment);

  HeapLayout layout{.size = heap.size, .offsets = std::vector<Bytes>(buffers.size())};
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (replay.block_of(i) != no_id) {
      layout.offsets[i] = heap.offsets[replay.block_of(i)];
    } else {
      layout.offsets[i] = {round_up(layout.size.count, alignment.count)};
      layout.size = layout.offsets[i] + values.buffers[buffers[i]].size;
    }
  }
  return layout;
}

}  // namespace hbmfit::memory
