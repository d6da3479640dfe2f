// Names as of IREE 3.14.

#include "hbmfit/frameworks/iree_flags.h"

#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/hardware/vendor.h"

namespace hbmfit {
namespace {

constexpr std::string_view target_device_flag = "--iree-hal-target-device=";

std::string_view name_of_flag(std::string_view flag) { return flag.substr(0, flag.find('=')); }

bool has_flag_with(const IreeFlags& flags, std::string_view part) {
  return std::ranges::any_of(flags, [&](const std::string& own) { return contains(own, part); });
}

}  // namespace

bool is_iree_flag(std::string_view word) { return word.starts_with("--iree-"); }

IreeFlags with_target(IreeFlags flags, const Device* device) {
  if (has_flag_with(flags, "--iree-hal-target-")) return flags;
  if (is_trainium(device))
    throw Error(fmt::format("--on: IREE does not compile for {}", device->name));
  IreeFlags all = {"--iree-hal-target-device=local",
                   "--iree-hal-local-target-device-backends=llvm-cpu",
                   "--iree-llvmcpu-target-cpu=generic"};
  if (device != nullptr && is_amd(*device)) {
    all = {"--iree-hal-target-device=hip", "--iree-rocm-target=" + device->kind};
  } else if (device != nullptr && device->backend == Backend::gpu) {
    all = {"--iree-hal-target-device=cuda"};
  }
  for (const std::string& flag : flags) all = with_flag(std::move(all), flag);
  return all;
}

IreeFlags with_flag(IreeFlags flags, const std::string& flag) {
  std::erase_if(flags,
                [&](const std::string& own) { return name_of_flag(own) == name_of_flag(flag); });
  flags.push_back(flag);
  return flags;
}

IreeFlags without_outputs(IreeFlags flags) {
  std::erase_if(flags, [](const std::string& flag) {
    const std::string_view name = name_of_flag(flag);
    return contains_any(name, {"-dump", "-output-path", "-dotgraph"}) ||
           (contains(name, "parameter") && contains_any(name, {"export", "splat"}));
  });
  return flags;
}

IreeFlags flags_to_try(const IreeFlags& given) {
  IreeFlags flags;
  // Data tiling keeps a repacked copy of each weight and of each product's operands.
  for (const std::string& own : given) {
    if (name_of_flag(own).ends_with("-data-tiling"))
      flags.push_back(std::string(name_of_flag(own)) + "=false");
  }
  // This is the default, so it can only undo another choice.
  if (has_flag_with(given, "--iree-stream-partitioning-favor"))
    flags.emplace_back("--iree-stream-partitioning-favor=min-peak-memory");
  flags.insert(flags.end(), {
                                "--iree-opt-const-expr-hoisting=false",
                                "--iree-stream-partitioning-favor=debug",  // one dispatch at a time
                                "--iree-opt-aggressively-propagate-transposes=true",
                                "--iree-dispatch-creation-enable-aggressive-fusion=true",
                            });
  std::erase_if(flags, [&](const std::string& own) { return std::ranges::count(given, own) > 0; });
  return flags;
}

std::optional<IreeFlags> for_devices(IreeFlags flags, std::int64_t count) {
  const auto is_device = [](const std::string& own) { return own.starts_with(target_device_flag); };
  if (std::ranges::count_if(flags, is_device) != 1) return std::nullopt;
  const auto found = std::ranges::find_if(flags, is_device);
  const std::string kind = found->substr(target_device_flag.size());
  if (contains_any(kind, {"[", "=", ",", "#"})) return std::nullopt;
  IreeFlags devices;
  for (std::int64_t i = 0; i < count; ++i)
    devices.push_back(fmt::format("{}{}[{}]", target_device_flag, kind, i));
  flags.insert(flags.erase(found), devices.begin(), devices.end());
  return flags;
}

}  // namespace hbmfit
