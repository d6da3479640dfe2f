#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hbmfit/base/bytes.h"
#include "hbmfit/tensor/shape.h"

namespace hbmfit {

struct StoredWeight {
  std::string name;
  Shape shape;
  Bytes bytes;  // in the file
};

// Named weights, from the headers of checkpoint files. No tensor's data is read.
struct Inventory {
  std::vector<StoredWeight> weights{};
};

// These throw Error on overflow.
Bytes stored_bytes(const Inventory& inventory);
std::int64_t element_count(const Inventory& inventory);

// Adds another shard's weights. Throws Error if a name is in both.
void add_shard(Inventory& inventory, Inventory shard);

}  // namespace hbmfit
