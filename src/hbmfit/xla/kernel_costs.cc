#include "hbmfit/xla/kernel_costs.h"

#include <nlohmann/json.hpp>

#include "hbmfit/base/data.h"

namespace hbmfit::compiler {
namespace {

std::map<std::string, KernelCosts> read_kernel_costs() {
  const auto table = nlohmann::json::parse(data::gpu_targets());
  const nlohmann::json& cycles = table.at("cycles");
  std::map<std::string, KernelCosts> all;
  for (const auto& [kind, gpu] : table.at("devices").items()) {
    const std::string capability = gpu.at("capability");
    const nlohmann::json& own = gpu.at("fields");
    const double units =
        own.at("core_count").get<double>() *
        table.at("capabilities").at(capability).at("fields").at("fpus_per_core").get<double>();
    // Each unit multiplies and adds in one cycle.
    const double flops = 2 * units * own.at("clock_rate_ghz").get<double>() * 1e9;
    const double speed = find_device(kind)->memory_speed;
    KernelCosts& costs = all[kind] = {flops / speed, own.at("l2_cache_size"), speed / 1e6};
    costs.is_hopper = capability == "9.0";
    const nlohmann::json& measured = cycles.at("measured");
    for (const nlohmann::json* part :
         {&cycles.at("composed"),
          &measured.at(measured.contains(capability) ? capability
                                                     : cycles.at("default").get<std::string>())}) {
      for (const auto& [opcode, count] : part->items()) costs.cycles[opcode] = count;
    }
  }
  all[""] = all.at("h100");
  all[""].is_hopper = false;
  return all;
}

}  // namespace

const KernelCosts& kernel_costs_of(const Device& device) {
  static const std::map<std::string, KernelCosts> all = read_kernel_costs();
  const auto found = all.find(device.kind);
  return found != all.end() ? found->second : all.at("");
}

}  // namespace hbmfit::compiler
