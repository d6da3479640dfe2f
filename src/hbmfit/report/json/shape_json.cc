#include <nlohmann/json.hpp>

#include "hbmfit/report/shape_report.h"
#include "hbmfit/tensor/hlo_shape.h"

namespace hbmfit {
namespace {

using Json = nlohmann::ordered_json;

Json split_json(const SplitArray& split, const Mesh& mesh) {
  Json uneven = Json::array();
  for (const auto& [dimension, size, ways, empty_shards] : split.sharding.uneven) {
    uneven.push_back(
        {{"dimension", dimension}, {"size", size}, {"ways", ways}, {"empty_shards", empty_shards}});
  }
  return {{"spec", to_string(split.spec, mesh)},
          {"device_shape", to_string(split.sharding.shard)},
          {"device_bytes", padded_size(split.sharding.shard).count},
          {"shards", split.sharding.shards},
          {"copies", split.sharding.copies},
          {"waste_bytes", split.sharding.waste.count},
          {"uneven", uneven}};
}

}  // namespace

std::string shape_json(const ShapeReport& report) {
  const Shape& held = device_shape(report);
  Json padding = Json::array();
  for (const auto& [index, size, padded, multiple] : padded_dimensions(held)) {
    padding.push_back(
        {{"dimension", index}, {"size", size}, {"padded", padded}, {"multiple", multiple}});
  }
  Json fixes = Json::array();
  for (const PaddingFix& fix : report.fixes) {
    fixes.push_back(
        {{"how", describe(fix)}, {"shape", hlo_text(fix.shape)}, {"bytes", fix.bytes.count}});
  }
  const Json json = {
      {"schema", 1},
      {"shape", hlo_text(report.shape)},
      {"basis", to_string(report.basis)},
      {"bytes", padded_size(report.shape).count},
      {"unpadded_bytes", unpadded_size(report.shape).count},
      {"device_shape", to_string(held)},
      {"device_bytes", padded_size(held).count},
      {"devices", report.split ? Json(product(report.mesh.sizes)) : Json()},
      {"padded_dimensions", padding},
      {"fixes", fixes},
      {"split", report.split ? split_json(*report.split, report.mesh) : Json()},
      {"even_split", report.even_split ? split_json(*report.even_split, report.mesh) : Json()},
      {"notes", report.notes}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace hbmfit
