#include "hbmfit/memory/vacancies.h"

#include <algorithm>
#include <bit>

namespace hbmfit::memory {
namespace {

// Counting steps from 1, the one in the range with the most trailing zero bits.
std::uint32_t roundest(LiveRange range) {
  const auto before = static_cast<std::uint32_t>(range.first);
  const auto last = static_cast<std::uint32_t>(range.last) + 1;
  return last & ~(std::bit_floor(before ^ last) - 1);
}

}  // namespace

Vacancies::Vacancies(std::int32_t last_step, Id allocations)
    : width_(static_cast<Id>(std::bit_ceil(static_cast<std::uint32_t>(allocations)))),
      roots_(last_step + 2, no_id) {}

void Vacancies::add(Id allocation, LiveRange vacancy) {
  set(roundest(vacancy), allocation, vacancy);
}

void Vacancies::remove(Id allocation, LiveRange vacancy) {
  set(roundest(vacancy), allocation, nothing);
}

void Vacancies::set(std::uint32_t step, Id allocation, LiveRange vacancy) {
  // The link is written first, since a new node may move the one that holds it.
  const auto follow = [&](Id& link) {
    if (link != no_id) return link;
    const Id fresh = link = static_cast<Id>(nodes_.size());
    nodes_.emplace_back();
    return fresh;
  };
  std::array<Id, 32> path{};
  std::size_t depth = 0;
  Id node = follow(roots_[step]);
  for (Id bit = width_ / 2; bit > 0; bit /= 2) {
    path[depth++] = node;
    node = follow(nodes_[node].children[(allocation & bit) == 0 ? 0 : 1]);
  }
  nodes_[node].hull = vacancy;
  while (depth > 0) {
    Node& parent = nodes_[path[--depth]];
    const Id sibling = parent.children[parent.children[0] == node ? 1 : 0];
    const LiveRange other = sibling == no_id ? nothing : nodes_[sibling].hull;
    vacancy = {std::min(vacancy.first, other.first), std::max(vacancy.last, other.last)};
    if (parent.hull.first == vacancy.first && parent.hull.last == vacancy.last) return;
    parent.hull = vacancy;
    node = path[depth];
  }
}

Id Vacancies::highest_with_room(LiveRange range, Id below) const {
  Id best = no_id;
  // Whatever holds the range is filed under its roundest step, or the next rounder on either side.
  const std::uint32_t centre = roundest(range);
  for (std::uint32_t bit = centre & -centre; bit < roots_.size(); bit *= 2) {
    const std::uint32_t step = (centre & ~(bit - 1)) | bit;
    if (step < roots_.size()) search(roots_[step], 0, width_, range, below, best);
  }
  return best;
}

void Vacancies::search(Id node, Id low, Id width, LiveRange range, Id below, Id& best) const {
  if (node == no_id || low >= below || low + width - 1 <= best) return;
  const auto& [hull, children] = nodes_[node];
  if (hull.first > range.first || hull.last < range.last) return;
  if (width == 1) {
    best = low;
    return;
  }
  search(children[1], low + width / 2, width / 2, range, below, best);
  search(children[0], low, width / 2, range, below, best);
}

}  // namespace hbmfit::memory
