#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "hbmfit/hardware/catalogue.h"
#include "hbmfit/xla/kernel_costs.h"

namespace hbmfit::compiler {

struct Graph;

inline constexpr int warp = 32;  // of a GPU, in threads

// What the compiler's decisions depend on. Speeds are per second.
struct Machine {
  Backend backend = Backend::gpu;
  TileRule tile_rule{};
  double flops = 0;
  double memory_speed = 0;
  double link_speed = 0;
  const KernelCosts* costs = nullptr;
  bool is_before_0_12 = false;       // the release of JAX
  std::optional<double> capacity{};  // bytes; past it, values are recomputed
  // For dumps and tests: it is shown the graph after each pass, with the pass's name.
  std::function<void(std::string_view, const Graph&)> after_pass{};
};

}  // namespace hbmfit::compiler
