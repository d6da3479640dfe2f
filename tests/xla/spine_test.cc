#include "hbmfit/xla/fusion/spine.h"

#include <bitset>
#include <numeric>
#include <set>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace hbmfit::compiler {
namespace {

// Unit i makes value i, and takes the values listed for it.
Spine spine_of(const std::vector<std::set<Id>>& inputs) {
  std::vector<Unit> units(inputs.size());
  std::vector<Id> unit_of(inputs.size());
  std::iota(unit_of.begin(), unit_of.end(), 0);
  for (const Id u : unit_of) {
    for (const Id input : inputs[u]) units[u].inputs.push_back(input);
  }
  return {units, unit_of};
}

// The chain is 0, 2, 4, 5, 7. Units 1 and 3 feed it, and 6 hangs from it.
Spine branched() { return spine_of({{}, {}, {0, 1}, {}, {2}, {3, 4}, {4}, {5}}); }

TEST(Spine, LinksKernelsThroughTheChain) {
  const Spine spine = branched();
  EXPECT_TRUE(spine.links(0, 7));
  EXPECT_TRUE(spine.links(1, 6));
  EXPECT_FALSE(spine.links(3, 6));
}

TEST(Spine, AMergedKernelHasTheLinksOfBoth) {
  Spine spine = branched();
  spine.merge(1, 3);
  EXPECT_TRUE(spine.links(3, 6));
}

RC_GTEST_PROP(Spine, NeverLinksKernelsThatAreIndependent, ()) {
  constexpr Id count = 24;
  std::vector<std::set<Id>> inputs(count);
  std::vector<std::bitset<count>> ancestors(count);
  for (Id u = 1; u < count; ++u) {
    for (int n = *rc::gen::element(0, 1, 2, 3); n > 0; --n) {
      const Id input = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<Id>(0, u));
      inputs[u].insert(input);
      ancestors[u].set(input) |= ancestors[input];
    }
  }
  const Spine spine = spine_of(inputs);
  for (Id a = 0; a < count; ++a) {
    for (Id b = 0; b < count; ++b) RC_ASSERT(!spine.links(a, b) || ancestors[b].test(a));
  }
}

}  // namespace
}  // namespace hbmfit::compiler
