#pragma once

#include <vector>

#include "hbmfit/frameworks/job.h"
#include "hbmfit/model/trace/arrays.h"

namespace hbmfit::trace {

struct Trained {
  Value weight;            // a parameter whose path starts with state['params']
  bool is_matrix = false;  // of a layer, as opposed to an embedding, a gain or a bias
  std::optional<std::size_t> layer_axis{};  // if it holds those of several layers
};

// Clips the gradients by their joint norm, and adds the optimizer's state to the step's parameters,
// and its next value and the weights' to the step's outputs.
void update(const std::vector<Trained>& weights, const Values& gradients, const Settings& settings);

}  // namespace hbmfit::trace
