#include "hbmfit/xla/fusion/spine.h"

#include <algorithm>
#include <limits>

namespace hbmfit::compiler {
namespace {

constexpr Id before_all = -1;
constexpr Id after_all = std::numeric_limits<Id>::max();

// By unit, its place along the longest chain, or before_all if it is not on it.
std::vector<Id> places_on_chain(const std::vector<Unit>& units, const std::vector<Id>& unit_of) {
  std::vector<Id> depths(units.size());
  std::vector<Id> deepest_makers(units.size(), no_id);
  Id last = no_id;
  for (Id u = 0; u < std::ssize(units); ++u) {
    for (const Id input : units[u].inputs) {
      if (depths[unit_of[input]] < depths[u]) continue;
      deepest_makers[u] = unit_of[input];
      depths[u] = depths[unit_of[input]] + 1;
    }
    if (last == no_id || depths[u] > depths[last]) last = u;
  }
  std::vector<Id> places(units.size(), before_all);
  for (Id u = last; u != no_id; u = deepest_makers[u]) places[u] = depths[u];
  return places;
}

}  // namespace

Spine::Spine(const std::vector<Unit>& units, const std::vector<Id>& unit_of)
    : needs_(units.size(), before_all), feeds_(units.size(), after_all) {
  const std::vector<Id> places = places_on_chain(units, unit_of);
  for (Id u = 0; u < std::ssize(units); ++u) {
    for (const Id input : units[u].inputs)
      needs_[u] = std::max({needs_[u], needs_[unit_of[input]], places[unit_of[input]]});
  }
  for (auto u = static_cast<Id>(units.size()); u-- > 0;) {
    if (places[u] != before_all) feeds_[u] = places[u];
    for (const Id input : units[u].inputs)
      feeds_[unit_of[input]] = std::min(feeds_[unit_of[input]], feeds_[u]);
  }
}

void Spine::merge(Id gone, Id kept) {
  needs_[kept] = std::max(needs_[kept], needs_[gone]);
  feeds_[kept] = std::min(feeds_[kept], feeds_[gone]);
}

}  // namespace hbmfit::compiler
