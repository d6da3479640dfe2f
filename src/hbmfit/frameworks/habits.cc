#include "hbmfit/frameworks/habits.h"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

namespace hbmfit {

const std::vector<std::string>& activation_names() {
  static const std::vector<std::string> names = {"decoder_layer_input",
                                                 "query_proj",
                                                 "key_proj",
                                                 "value_proj",
                                                 "kv_proj",
                                                 "qkv_proj",
                                                 "context",
                                                 "attention_out",
                                                 "out_proj",
                                                 "query_wa_proj",
                                                 "kv_wa_proj",
                                                 "mla_q",
                                                 "mla_kv",
                                                 "mlpwi",
                                                 "mlpwi_0",
                                                 "mlpwi_1",
                                                 "mlpwo",
                                                 "moe_mlpwi_0",
                                                 "moe_mlpwi_1",
                                                 "moe_mlpwo"};
  return names;
}

std::string numpy_name(ElementType type) {
  if (type.name == "bf16") return "bfloat16";
  if (type.name.starts_with("f8") || type.name.starts_with("f4"))
    return fmt::format("float{}_{}", type.bits, type.name.substr(2));
  return fmt::format("{}{}",
                     is_floating(type)     ? "float"
                     : type.name[0] == 'u' ? "uint"
                                           : "int",
                     type.bits);
}

const Habits& habits_of(const Settings& settings) {
  const Habits& newest = habits_of(settings.framework);
  return settings.is_earlier_release && newest.earlier != nullptr ? newest.earlier() : newest;
}

bool has_first_moment(Optimizer optimizer) {
  return optimizer != Optimizer::sgd && optimizer != Optimizer::adafactor;
}

ElementType weights_dtype(const Settings& settings) {
  const bool is_cast =
      settings.lora > 0 && habits_of(settings).stores_frozen_as_used && !is_quantised(settings);
  return is_cast ? settings.compute_dtype : settings.param_dtype;
}

bool is_stated(const Settings& settings, std::string_view key) {
  return std::ranges::count(settings.stated, key) > 0;
}

std::int64_t slices_among(std::int64_t devices, const Settings& settings) {
  const std::int64_t each = settings.slice_devices;
  return each > 0 && devices / settings.slices % each == 0 ? devices / each : settings.slices;
}

Parallelism across_slices(const Settings& settings) {
  Parallelism across;
  std::int64_t left = slices_among(device_count(settings.mesh), settings);
  for (const MeshAxis& axis : mesh_axes) {
    across.*axis.size = std::gcd(left, settings.mesh.*axis.size);
    left /= across.*axis.size;
  }
  return across;
}

}  // namespace hbmfit
