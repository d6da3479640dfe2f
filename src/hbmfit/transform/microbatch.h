#pragma once

#include "hbmfit/transform/resize.h"

namespace hbmfit::compiler {

// The first node that has the factor in two of its dimensions.
std::optional<Id> find_pairing(const Graph& graph, const Reach& batch);

// The first node at which one example's values depend on another's, other than through a scalar.
std::optional<Obstacle> find_coupling(const Graph& graph, const Rules& rules, const Reach& batch);

// The program with all that depends on the batch in a loop over so many parts of it. Sums over the
// batch, such as gradients, are accumulated in at least 32 bits, and results that have the batch
// are put together. `part` is `whole` resized to one part, and `batch` is the batch's reach, in
// which find_pairing() finds nothing.
Graph in_microbatches(const Graph& whole, const Graph& part, const Reach& batch,
                      std::int64_t parts);

}  // namespace hbmfit::compiler
