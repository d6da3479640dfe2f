#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "hbmfit/base/input.h"
#include "hbmfit/evidence/inventory.h"

// A safetensors file is a 64-bit length, that many bytes of JSON, and then the data.
namespace hbmfit {

// By the file's first bytes, as they are stored.
bool looks_like_safetensors(std::string_view head);

// Reads the header alone, so a file whose data is missing will do. The weights come in the order of
// their names. Throws Error, with a message that leaves naming the file to the caller.
Inventory read_safetensors(Stream& stream);

// The shards that a `model.safetensors.index.json` names, each once; none for other text.
std::vector<std::string> shards_named_in(std::string_view index);

}  // namespace hbmfit
