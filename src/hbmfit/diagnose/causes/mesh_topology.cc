#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "hbmfit/base/limits.h"
#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/cause.h"
#include "hbmfit/hardware/nearest_mesh.h"
#include "hbmfit/tensor/sharding.h"

namespace hbmfit::causes {
namespace {

std::string tuple_of(const std::vector<std::int64_t>& sizes) {
  std::vector<std::string> items;
  items.reserve(sizes.size());
  for (const std::int64_t size : sizes) items.push_back(std::to_string(size));
  return python_tuple(items);
}

// Nothing if it is past the limit of devices.
std::optional<std::int64_t> product_of(const std::vector<std::int64_t>& sizes) {
  std::int64_t product = 1;
  for (const std::int64_t size : sizes) {
    if (size > limits::devices || product * size > limits::devices) return std::nullopt;
    product *= size;
  }
  return product;
}

Finding wrong_count(const Case& c) {
  const auto devices = stated_count(c.failure, Detail::devices);
  const auto slices = stated_count(c.failure, Detail::parts);
  const auto have = devices ? devices : slices;
  Mesh mesh{integers_in(stated(c.failure, Detail::mesh))};
  const auto wanted =
      mesh.sizes.empty() ? stated_count(c.failure, Detail::expected) : product_of(mesh.sizes);
  Finding finding{Confidence::high, std::nullopt,
                  "The mesh's sizes do not multiply to the number of devices."};
  if (have && wanted) {
    finding.summary = fmt::format("The mesh{} takes {}, but the process sees {}.",
                                  mesh.sizes.empty() ? "" : " " + tuple_of(mesh.sizes),
                                  count_of(*wanted, slices ? "slice" : "device"), *have);
  }
  if (have < wanted || have == 1 || !have) {
    finding.offers.push_back(
        offer(Action::check_devices,
              c.framework == Framework::torch_xla
                  ? "Print `xr.global_runtime_device_count()`, after `xr.use_spmd()`."
                  : "Print `jax.devices()`. One CPU device means that the accelerator was not "
                    "found; on several hosts, call `jax.distributed.initialize()` first."));
  }
  if (!have || mesh.sizes.empty() || !wanted || std::ssize(mesh.sizes) > limits::rank)
    return finding;
  std::ranges::replace(mesh.sizes, 0, 1);
  const bool is_wired = c.hardware.device != nullptr && c.hardware.devices == devices;
  const std::vector<Mesh> meshes =
      is_wired ? nearest_meshes(c.hardware, mesh, 1) : nearest_meshes(*have, mesh, 1);
  if (!meshes.empty()) {
    finding.offers.push_back(offer(
        Action::change_mesh,
        fmt::format("For {}, the nearest is `{}`.", count_of(*have, slices ? "slice" : "device"),
                    tuple_of(meshes.front().sizes))));
  }
  return finding;
}

// The products of whole axes that lie just below and just above `size`.
std::vector<std::int64_t> nearest_products(const std::vector<std::int64_t>& axes,
                                           std::int64_t size) {
  std::set<std::int64_t> products = {1};
  for (const std::int64_t axis : axes) {
    for (const std::int64_t product : std::set(products)) products.insert(product * axis);
  }
  const auto above = products.upper_bound(size);
  return {above == products.begin() ? above : std::prev(above),
          above == products.end() ? above : std::next(above)};
}

Finding no_assignment(const Case& c) {
  std::vector<std::int64_t> remaining = integers_in(stated(c.failure, Detail::unassigned));
  std::erase(remaining, 0);
  const auto length = stated_count(c.failure, Detail::length);
  const auto chips = product_of(remaining);
  Finding finding{
      Confidence::high, std::nullopt,
      "A mesh axis must be a product of whole physical axes of the slice, and one is not."};
  if (c.evidence.framework == Framework::torch_xla) {
    if (length && chips && *length == 2 * *chips) {
      finding.summary = fmt::format(
          "`HybridMesh` places devices by their chip's coordinates. On a TPU v2 or v3 two cores "
          "share a chip's, so it sees {} of the {} devices.",
          *chips, *length);
    }
    finding.offers = {offer(
        Action::change_mesh,
        "On one slice use `xs.Mesh(np.arange(xr.global_runtime_device_count()), ici_mesh_shape, "
        "axis_names)`, which takes any shape; `HybridMesh` is for several slices.")};
    return finding;
  }
  finding.offers = {offer(Action::split_physical_axes)};
  if (!length || remaining.empty() || !chips) return finding;
  finding.summary = fmt::format(
      "Mesh axis {} has size {}, which is no product of the physical axes that were left, {}.",
      stated(c.failure, Detail::dimension), *length, tuple_of(remaining));
  // Axes are placed from the last to the first, so this one and those before it share what is left.
  const auto axis = stated_count(c.failure, Detail::dimension);
  if (axis < 1 || axis >= limits::rank) return finding;
  std::vector<std::string> starts;
  for (const std::int64_t size : nearest_products(remaining, *length)) {
    std::vector<std::int64_t> sizes(*axis - 1, 1);
    sizes.insert(sizes.end(), {*chips / size, size});
    starts.push_back(fmt::format("`{}`", tuple_of(sizes)));
  }
  finding.offers.push_back(
      offer(Action::change_mesh, fmt::format("Make its first {} sizes {}, and keep any others. "
                                             "`hbmfit mesh HW --mesh M` checks a mesh.",
                                             *axis + 1, join_words(starts, "or"))));
  return finding;
}

// Named when a mesh has the wrong size, or does not map on the physical axes.
std::optional<Finding> mesh_topology_rule(const Case& c) {
  if (c.failure.symptom == Symptom::device_count) return wrong_count(c);
  if (c.failure.symptom == Symptom::no_assignment) return no_assignment(c);
  return std::nullopt;
}

}  // namespace

Cause mesh_topology() {
  return {.id = "mesh-topology",
          .title = "a mesh that does not map on the devices",
          .meaning =
              "A mesh's sizes must multiply to the number of devices that the process sees. On a "
              "TPU, JAX's `create_device_mesh` and PyTorch/XLA's `HybridMesh` also want each axis "
              "to be a product of whole physical axes. This is no failure of memory.",
          .help =
              "Change the sizes, allow an axis to be split, or order the devices yourself. `hbmfit "
              "mesh` shows what each framework does with a mesh.",
          .rule = mesh_topology_rule};
}

}  // namespace hbmfit::causes
