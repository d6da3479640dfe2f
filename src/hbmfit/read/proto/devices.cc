#include "hbmfit/read/proto/devices.h"

#include <algorithm>

#include <fmt/format.h>

#include "hbmfit/base/limits.h"
#include "hbmfit/base/text.h"
#include "hbmfit/read/proto/fields.h"

namespace hbmfit::proto {
namespace {

[[noreturn]] void fail_count(std::size_t offset) {
  fail(offset, fmt::format("from 1 to {} devices", limits::devices));
}

std::int64_t devices_in_grid(const Integers& sizes, std::size_t offset) {
  std::int64_t devices = 1;
  for (const std::int64_t size : sizes) {
    if (size < 1 || size > limits::devices / devices) fail_count(offset);
    devices *= size;
  }
  return devices;
}

std::int64_t devices_in_mesh(Message mesh) {
  Integers sizes;
  for (const Message axis : messages_in(mesh, fields::mesh::axes))
    sizes.push_back(integer_in(axis, fields::mesh_axis::size));
  return devices_in_grid(sizes, mesh.offset);
}

// `{{0,1},{2,3}}`
ReplicaGroups listed_groups(const std::vector<Message>& groups) {
  std::vector<std::string> texts;
  std::int64_t devices = 1;
  for (const Message group : groups) {
    const Integers ids = integers_in(group, fields::list::items);
    devices = std::max(devices, devices_among(ids, group.offset));
    texts.push_back(fmt::format("{{{}}}", fmt::join(ids, ",")));
  }
  return {fmt::format("{{{}}}", fmt::join(texts, ",")), devices};
}

// `[4,2]T(1,0)`, or `[8]`.
std::string iota_text(const Integers& reshape, const Integers& transpose) {
  return fmt::format("[{}]", fmt::join(reshape, ",")) +
         (transpose.size() > 1 ? fmt::format("T({})", fmt::join(transpose, ",")) : "");
}

// `[2,4]<=[4,2]T(1,0)`
ReplicaGroups iota_groups(Message groups) {
  const Integers grid{integer_in(groups, fields::iota_groups::count),
                      integer_in(groups, fields::iota_groups::size)};
  return {fmt::format("[{}]<={}", fmt::join(grid, ","),
                      iota_text(integers_in(groups, fields::iota_groups::reshape),
                                integers_in(groups, fields::iota_groups::transpose))),
          devices_in_grid(grid, groups.offset)};
}

// `, device_ids=([2,4]T(1,0))`; nothing if the devices are in their plain order.
std::string device_order_text(Message mesh) {
  const Integers ids = integers_in(mesh, fields::mesh::device_ids);
  if (!ids.empty()) return fmt::format(", device_ids=({})", fmt::join(ids, ","));
  const Message iota = message_in(mesh, fields::mesh::iota);
  const Integers reshape = integers_in(iota, fields::mesh_iota::reshape);
  if (reshape.size() <= 1) return "";
  return fmt::format(", device_ids=({})",
                     iota_text(reshape, integers_in(iota, fields::mesh_iota::transpose)));
}

// `mesh['x'=2,'y'=4] {'y'}`
ReplicaGroups mesh_groups(Message groups) {
  const Message mesh = message_in(groups, fields::mesh_groups::mesh);
  std::vector<std::string_view> names;
  std::vector<std::string> axes;
  for (const Message axis : messages_in(mesh, fields::mesh::axes)) {
    names.push_back(message_in(axis, fields::mesh_axis::name).bytes);
    axes.push_back(fmt::format("'{}'={}", names.back(), integer_in(axis, fields::mesh_axis::size)));
  }
  std::vector<std::string> along;
  for (const Message axis : messages_in(groups, fields::mesh_groups::axes)) {
    const std::int64_t index = integer_in(axis, fields::axis_reference::index);
    if (index < 0 || index >= std::ssize(names)) fail(axis.offset, "an axis of the mesh");
    along.push_back(fmt::format("'{}'", names[index]));
    if (const Message part = message_in(axis, fields::axis_reference::part); !part.bytes.empty()) {
      along.back() += fmt::format(":({}){}", integer_in(part, fields::axis_part::size_before),
                                  integer_in(part, fields::axis_part::size));
    }
  }
  return {fmt::format("mesh[{}]{} {{{}}}", fmt::join(axes, ","), device_order_text(mesh),
                      fmt::join(along, ",")),
          devices_in_mesh(mesh)};
}

std::int64_t devices_in_array_sharding(Message sharding) {
  const Message named = message_in(sharding, fields::sharding::named);
  return std::max(devices_in_grid(integers_in(sharding, fields::sharding::tiles), sharding.offset),
                  devices_in_mesh(message_in(named, fields::named_sharding::mesh)));
}

// OpSharding::Type
enum ShardingKind : std::int64_t { replicated, maximal, tuple, tiled, manual, unknown, unreduced };

std::string_view name_of_kind(std::int64_t kind) {
  return kind == replicated  ? "replicated"
         : kind == manual    ? "manual"
         : kind == unreduced ? "unreduced"
                             : "unknown";
}

std::string array_sharding_text(Message sharding) {
  namespace number = fields::sharding;
  const std::int64_t kind = integer_in(sharding, number::kind);
  const std::string devices = join(integers_in(sharding, number::devices), ",");
  if (kind == maximal) return fmt::format("{{maximal device={}}}", devices);
  if (kind != tiled) return fmt::format("{{{}}}", name_of_kind(kind));
  std::string text = fmt::format("{{devices=[{}]", join(integers_in(sharding, number::tiles), ","));
  text += !devices.empty() ? devices
                           : "<=" + iota_text(integers_in(sharding, number::reshape),
                                              integers_in(sharding, number::transpose));
  if (integer_in(sharding, number::replicates_last) != 0) text += " last_tile_dim_replicate";
  std::vector<std::string> last;
  for (const std::int64_t each : integers_in(sharding, number::last_kinds))
    last.emplace_back(name_of_kind(each));
  return text + (last.empty() ? "}" : " last_tile_dims={" + join(last, ", ") + "}}");
}

}  // namespace

std::string sharding_text(Message sharding) {
  if (!message_in(sharding, fields::sharding::named).bytes.empty()) return {};
  if (integer_in(sharding, fields::sharding::kind) != tuple) return array_sharding_text(sharding);
  std::vector<std::string> parts;
  for (const Message element : messages_in(sharding, fields::sharding::elements))
    parts.push_back(array_sharding_text(element));
  return "{" + join(parts, ", ") + "}";
}

ReplicaGroups read_replica_groups(std::span<const Field> group_fields) {
  std::vector<Message> listed;
  for (const Field& field : group_fields) {
    const Message message = message_of(field);
    if (field.number == fields::instruction::iota_groups) return iota_groups(message);
    if (field.number == fields::instruction::mesh_groups) return mesh_groups(message);
    if (field.number == fields::instruction::device_list) {
      const Message iota = message_in(message, fields::device_list::iota_groups);
      return iota.bytes.empty() ? listed_groups(messages_in(message, fields::device_list::groups))
                                : iota_groups(iota);
    }
    listed.push_back(message);
  }
  return listed_groups(listed);
}

std::int64_t devices_in_sharding(Message sharding) {
  std::int64_t devices = devices_in_array_sharding(sharding);
  // A tuple's sharding lists its arrays flat, however the tuple nests.
  for (const Message element : messages_in(sharding, fields::sharding::elements))
    devices = std::max(devices, devices_in_array_sharding(element));
  return devices;
}

std::int64_t devices_in_assignment(Message assignment) {
  if (assignment.bytes.empty()) return 1;
  return devices_in_grid({integer_in(assignment, fields::device_assignment::replicas),
                          integer_in(assignment, fields::device_assignment::partitions)},
                         assignment.offset);
}

std::int64_t devices_among(const Integers& ids, std::size_t offset) {
  std::int64_t devices = 1;
  for (const std::int64_t id : ids) {
    if (id < 0 || id >= limits::devices) fail_count(offset);
    devices = std::max(devices, id + 1);
  }
  return devices;
}

}  // namespace hbmfit::proto
