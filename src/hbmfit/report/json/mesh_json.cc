#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hbmfit/base/text.h"
#include "hbmfit/report/mesh_report.h"

namespace hbmfit {
namespace {

using Json = nlohmann::ordered_json;

Json cost_json(const Topology& topology, const AxisCost& cost) {
  Json spans = Json::array();
  for (const auto& [axis, chips, sharing, wraps] : cost.links.spans) {
    spans.push_back({{"axis", std::string{axis_letter(axis)}},
                     {"chips", chips},
                     {"sharing", sharing},
                     {"wraps", wraps}});
  }
  Json seconds;
  for (std::size_t i = 0; i < collectives.size(); ++i) {
    seconds[std::string(to_string(collectives.at(i)))] =
        cost.seconds.at(i) ? Json(*cost.seconds.at(i)) : Json();
  }
  return {{"links", links_text(topology, cost.links)},
          {"spans", spans},
          {"islands", cost.links.islands},
          {"ring_hops", topology.backend == Backend::tpu ? Json(cost.ring_hops) : Json()},
          {"seconds", seconds}};
}

Json axes_json(const MeshReport& report) {
  const Mesh mesh = whole_mesh(report);
  Json axes = Json::array();
  for (std::size_t axis = 0; axis < mesh.sizes.size(); ++axis) {
    Json entry = {{"name", axis_name(mesh, axis)}, {"size", mesh.sizes[axis]}};
    entry.update(cost_json(report.topology, report.axes[axis]));
    entry["jax_split"] = cost_json(report.topology, report.jax_axes[axis]);
    axes.push_back(entry);
  }
  return axes;
}

Json hardware_of(const MeshReport& report) {
  const Topology& topology = report.topology;
  Json json = {{"kind", topology.device != nullptr ? topology.device->kind : "cpu"},
               {"devices", device_count(topology) * product(report.dcn)},
               {"slices", product(report.dcn)}};
  if (topology.backend == Backend::tpu) {
    json["topology"] = {topology.extents[0], topology.extents[1], topology.extents[2]};
    json["wraps"] = topology.wraps;
  }
  return json;
}

}  // namespace

std::string mesh_json(const MeshReport& report) {
  const auto whole = [&](const DeviceOrder& order) {
    return Json(across_slices(order, report.mesh.sizes, report.dcn));
  };
  const auto& refusal = report.jax.refusal;
  const auto& torch_xla = report.torch_xla;
  Json nearest = Json::array();
  for (const Mesh& mesh : report.nearest) nearest.push_back(to_string(mesh));
  const Json json = {
      {"schema", 1},
      {"hardware", hardware_of(report)},
      {"shape", whole_mesh(report).sizes},
      {"dcn", report.dcn},
      {"order", whole(report.order)},
      {"jax", refusal ? Json() : whole(report.jax.order)},
      {"jax_split", whole(report.jax.order)},
      {"jax_refusal",
       refusal ? Json{{"axis", refusal->axis}, {"remaining", refusal->remaining}} : Json()},
      {"older_split_may_fail", report.jax.older_split_may_fail},
      {"nearest", nearest},
      {"torch_xla", torch_xla ? whole(torch_xla->order) : Json()},
      {"torch_xla_splits", torch_xla ? Json(torch_xla->refusal.has_value()) : Json()},
      {"timed_bytes", timed_bytes.count},
      {"axes", axes_json(report)}};
  // One key to a line: indenting would give each device a line of its own.
  std::vector<std::string> lines;
  for (const auto& entry : json.items()) {
    const std::string value = entry.value().dump(-1, ' ', false, Json::error_handler_t::replace);
    lines.push_back(fmt::format(R"(  "{}": {})", entry.key(), value));
  }
  return "{\n" + join(lines, ",\n") + "\n}\n";
}

}  // namespace hbmfit
