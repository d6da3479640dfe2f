#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "hbmfit/read/proto/wire.h"

// The fields that speak of devices. A module's proto often leaves out how many it runs on, so each
// of these also tells how many it spans. All throw Error, also past limits::devices.
namespace hbmfit::proto {

struct ReplicaGroups {
  std::string text;  // as HLO text writes them
  std::int64_t devices = 1;
};

// From those fields of an instruction that hold groups, in any of the forms that XLA has used.
ReplicaGroups read_replica_groups(std::span<const Field> group_fields);

// Of an OpSharding; 1 if it does not say.
std::int64_t devices_in_sharding(Message sharding);

// Of an OpSharding, as HLO text writes it; "" for one that is given by a mesh's axes.
std::string sharding_text(Message sharding);

// Of a DeviceAssignmentProto.
std::int64_t devices_in_assignment(Message assignment);

// One more than the highest of these ids.
std::int64_t devices_among(const Integers& ids, std::size_t offset);

}  // namespace hbmfit::proto
