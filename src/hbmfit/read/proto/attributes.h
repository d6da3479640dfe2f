#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "hbmfit/read/proto/wire.h"
#include "hbmfit/tensor/shape.h"

namespace hbmfit::proto {

struct Attributes {
  std::string text{};        // for Instruction::attributes
  std::int64_t devices = 1;  // the fewest that the instruction's sharding and groups call for
};

// From the fields of an HloInstructionProto. `payloads` are the module's, among which newer
// releases keep back ends' configurations. Throws Error.
Attributes read_attributes(std::string_view opcode, const Shape& shape,
                           std::span<const Field> instruction, std::span<const Message> payloads);

}  // namespace hbmfit::proto
