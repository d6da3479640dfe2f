#pragma once

#include <vector>

#include "hbmfit/xla/fusion/fusion.h"

namespace hbmfit::compiler {

// A block's longest chain of kernels, and where each other kernel hangs on it. It shows at once
// that most pairs of distant kernels depend on each other, which a search would take long to find.
class Spine {
 public:
  // `units` are in an order in which they could run, and `unit_of` gives each value's maker.
  Spine(const std::vector<Unit>& units, const std::vector<Id>& unit_of);

  // True only if `later` depends on `earlier`. False says nothing.
  bool links(Id earlier, Id later) const { return feeds_[earlier] <= needs_[later]; }

  // From now on `kept` stands for both units.
  void merge(Id gone, Id kept);

 private:
  // By unit, as places along the chain: the last that it depends on, and the first that it is or
  // that depends on it.
  std::vector<Id> needs_;
  std::vector<Id> feeds_;
};

}  // namespace hbmfit::compiler
