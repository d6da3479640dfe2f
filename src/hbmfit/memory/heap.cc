#include "hbmfit/memory/heap.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <memory_resource>
#include <numeric>
#include <optional>

namespace hbmfit::memory {
namespace {

// Addresses from `begin` up to, but without, `end`.
struct Chunk {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

// In order, with chunks that touch merged into one.
using ChunkSet = std::pmr::vector<Chunk>;

// What a search has yet to pass of a set; never nothing.
struct Remainder {
  const Chunk* first = nullptr;
  const Chunk* past = nullptr;
};
using Sets = std::vector<Remainder>;

// False if the set had all of it already.
bool add(ChunkSet& set, Chunk chunk) {
  const auto first = std::ranges::lower_bound(set, chunk.begin, {}, &Chunk::end);
  if (first == set.end() || first->begin > chunk.end) {
    set.insert(first, chunk);
    return true;
  }
  if (first->begin <= chunk.begin && chunk.end <= first->end) return false;
  const auto past = std::ranges::upper_bound(first, set.end(), chunk.end, {}, &Chunk::begin);
  *first = {std::min(first->begin, chunk.begin), std::max((past - 1)->end, chunk.end)};
  set.erase(first + 1, past);
  return true;
}

// Which addresses are taken when. It is a segment tree over time whose nodes merge neighbouring
// chunks, so a query costs by the gaps that it meets and not by the blocks that are live.
class Occupancy {
 public:
  explicit Occupancy(std::size_t times)
      : leaves_(std::bit_ceil(times)),
        throughout_(2 * leaves_, &arena_),
        starting_(2 * leaves_, &arena_) {}

  void take(LiveRange range, Chunk chunk) {
    for_nodes_within(range, [&](std::size_t node) { add(throughout_[node], chunk); });
    for (std::size_t node = leaves_ + range.first; node > 0 && add(starting_[node], chunk);)
      node /= 2;
  }

  // What overlaps a range is live at its start, or starts later within it.
  void collect(LiveRange range, Sets& sets) const {
    const auto keep = [&](const ChunkSet& set) {
      if (!set.empty()) sets.push_back({set.data(), set.data() + set.size()});
    };
    for (std::size_t node = leaves_ + range.first; node > 0; node /= 2) keep(throughout_[node]);
    for_nodes_within({range.first + 1, range.last},
                     [&](std::size_t node) { keep(starting_[node]); });
  }

 private:
  void for_nodes_within(LiveRange range, auto visit) const {
    for (std::size_t low = leaves_ + range.first, high = leaves_ + range.last + 1; low < high;
         low /= 2, high /= 2) {
      if (low % 2 == 1) visit(low++);
      if (high % 2 == 1) visit(--high);
    }
  }

  std::size_t leaves_;
  std::pmr::monotonic_buffer_resource arena_;  // the sets are many and small
  std::pmr::vector<ChunkSet> throughout_;      // taken for all of the node's time
  std::pmr::vector<ChunkSet> starting_;        // taken from some moment within it
};

// Looks for the tightest gap among taken chunks. A large program leaves slivers in proportion to
// its size, and to pass them all for every block would take quadratic time. So a search that runs
// out of effort at the bottom of the heap goes on where the last block went. Effort that is left
// over is saved for the blocks that would otherwise make the heap grow.
class GapFinder {
 public:
  explicit GapFinder(std::int64_t blocks) : allowance_(least_effort + shared_effort / blocks) {}

  std::int64_t place(const Sets& taken, std::int64_t size) {
    std::int64_t top = 0;
    for (const Remainder set : taken) top = std::max(top, set.past[-1].end);
    best_.reset();
    saved_ += 3 * allowance_;
    const std::int64_t reached = search(taken, 0, size, allowance_);
    if (reached != finished) {
      search(taken, std::max(reached, last_offset_), size, allowance_);
      if (!best_ && size > height_ - top) search(taken, reached, size, saved_);
    }
    last_offset_ = best_ ? best_->begin : top;
    height_ = std::max(height_, checked_add(last_offset_, size));
    return last_offset_;
  }

 private:
  // In chunks passed: by each search, and besides that by all of a heap's searches together.
  static constexpr std::int64_t least_effort = 24;
  static constexpr std::int64_t shared_effort = std::int64_t{1} << 19;
  static constexpr std::int64_t finished = std::numeric_limits<std::int64_t>::max();

  // Gives the address that it reached. Of equal gaps, the lowest is kept.
  std::int64_t search(const Sets& taken, std::int64_t at, std::int64_t size, std::int64_t effort) {
    sets_ = taken;
    Remainder* const first_set = sets_.data();
    Remainder* past_sets = first_set + sets_.size();
    for (const std::int64_t floor = saved_ - effort; saved_ > floor;) {
      const std::int64_t before = at;
      std::int64_t next = finished;
      for (Remainder* set = past_sets; set != first_set;) {
        --set;
        if (set->first->begin <= at) {
          set->first = first_above(*set, at);
          at = std::max(at, set->first[-1].end);
          --saved_;
          if (set->first == set->past) {
            *set = *--past_sets;
            continue;
          }
        }
        next = std::min(next, set->first->begin);
      }
      if (past_sets == first_set) return finished;
      if (at != before) continue;
      if (next - at >= size && (!best_ || next - at < best_->end - best_->begin))
        best_ = {at, next};
      if (next - at == size) return finished;
      at = next;
    }
    return at;
  }

  // Mostly it is the second.
  static const Chunk* first_above(Remainder set, std::int64_t at) {
    const Chunk* const second = set.first + 1;
    if (second == set.past || second->begin > at) return second;
    return std::ranges::upper_bound(second + 1, set.past, at, {}, &Chunk::begin);
  }

  std::int64_t allowance_;
  std::int64_t saved_ = 0;
  std::int64_t height_ = 0;
  std::int64_t last_offset_ = 0;
  std::optional<Chunk> best_;
  Sets sets_;  // reused by each search
};

// Two ranges overlap only if one holds the other's start, so a clock of starts is enough.
class StartClock {
 public:
  explicit StartClock(const std::vector<HeapBlock>& blocks) {
    std::int32_t last = 0;
    for (const HeapBlock& block : blocks) last = std::max(last, block.ranges.back().last);
    starts_until_.resize(last + 1);
    for (const HeapBlock& block : blocks)
      for (const LiveRange range : block.ranges) starts_until_[range.first] = 1;
    std::partial_sum(starts_until_.begin(), starts_until_.end(), starts_until_.begin());
  }

  std::size_t times() const { return starts_until_.back(); }
  LiveRange operator()(LiveRange range) const {
    return {starts_until_[range.first] - 1, starts_until_[range.last] - 1};
  }

 private:
  std::vector<std::int32_t> starts_until_;
};

// Nothing if the heap reaches `to_beat`.
std::optional<HeapLayout> pack_in_order(const std::vector<HeapBlock>& blocks, auto priority,
                                        const StartClock& clock, Bytes alignment,
                                        std::optional<Bytes> to_beat) {
  std::vector<std::size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t i) { return priority(blocks[i]); });
  HeapLayout layout{.offsets = std::vector<Bytes>(blocks.size())};
  Occupancy occupancy(clock.times());
  GapFinder gaps(std::ssize(blocks));
  Sets sets;
  for (const std::size_t i : order) {
    const HeapBlock& block = blocks[i];
    if (block.size == Bytes{}) continue;
    sets.clear();
    for (const LiveRange range : block.ranges) occupancy.collect(clock(range), sets);
    const std::int64_t size = round_up(block.size.count, alignment.count);
    const std::int64_t offset = gaps.place(sets, size);
    const Chunk chunk{offset, checked_add(offset, size)};
    for (const LiveRange range : block.ranges) occupancy.take(clock(range), chunk);
    layout.offsets[i] = {offset};
    layout.size = std::max(layout.size, Bytes{offset} + block.size);
    if (to_beat && layout.size >= *to_beat) return std::nullopt;
  }
  return layout;
}

}  // namespace

HeapLayout pack_heap(const std::vector<HeapBlock>& blocks, Bytes alignment) {
  if (blocks.empty()) return {};
  const StartClock clock(blocks);
  const auto by_size = [](const HeapBlock& b) { return std::pair(b.size, b.first_duration); };
  const auto by_life = [](const HeapBlock& b) { return std::pair(b.whole_duration, b.size); };
  auto largest_first = pack_in_order(blocks, by_size, clock, alignment, std::nullopt);
  auto longest_first = pack_in_order(blocks, by_life, clock, alignment, largest_first->size);
  return std::move(longest_first ? *longest_first : *largest_first);
}

}  // namespace hbmfit::memory
