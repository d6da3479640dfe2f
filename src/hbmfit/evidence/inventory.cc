#include "hbmfit/evidence/inventory.h"

#include <algorithm>
#include <iterator>
#include <string_view>
#include <unordered_set>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"

namespace hbmfit {

Bytes stored_bytes(const Inventory& inventory) {
  Bytes total;
  for (const StoredWeight& weight : inventory.weights) total += weight.bytes;
  return total;
}

std::int64_t element_count(const Inventory& inventory) {
  std::int64_t total = 0;
  for (const StoredWeight& weight : inventory.weights)
    total = checked_add(total, element_count(weight.shape));
  return total;
}

void add_shard(Inventory& inventory, Inventory shard) {
  std::unordered_set<std::string_view> names;
  for (const StoredWeight& weight : shard.weights) names.insert(weight.name);
  for (const StoredWeight& weight : inventory.weights) {
    if (names.contains(weight.name)) {
      throw Error("the weight '" + printable(weight.name) +
                  "' is in another file too; give the shards of one checkpoint");
    }
  }
  std::ranges::move(shard.weights, std::back_inserter(inventory.weights));
}

}  // namespace hbmfit
