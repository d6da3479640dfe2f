#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hbmfit {

// The sizes of a mesh's axes, from the least traffic to the most: the last gets the best links.
using MeshSizes = std::vector<std::int64_t>;

// A logical mesh: devices in an array, with one axis for each kind of parallelism.
struct Mesh {
  MeshSizes sizes{};
  std::vector<std::string> names{};  // one for each axis, or none at all

  friend bool operator==(const Mesh&, const Mesh&) = default;
};

// Reads "fsdp=4,tensor=2", sizes alone ("4,2", "(4, 2)", "4x2"), or a mesh as JAX or PyTorch/XLA
// prints it. One size may be -1, and takes what is left of `devices`; the product of the others
// is not held against `devices`. Throws Error.
Mesh parse_mesh(std::string_view text, std::optional<std::int64_t> devices = std::nullopt);

// Reads the axes of Shardy's `["data"=2, "ring"=4], device_ids=[...]`, whose quotation marks may be
// escaped. The mesh of one device, `[]`, has none. Throws Error.
Mesh parse_shardy_mesh(std::string_view text);

// The axis's name, or "axis0" and so on in a mesh that has none.
std::string axis_name(const Mesh& mesh, std::size_t axis);

// As parse_mesh reads it: "fsdp=4,tensor=2" or "4,2".
std::string to_string(const Mesh& mesh);

}  // namespace hbmfit
