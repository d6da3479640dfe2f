#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when a dimension is not a multiple of its mesh axis.
std::optional<Finding> indivisible_sharding_rule(const Case& c) {
  if (c.failure.symptom != Symptom::indivisible) return std::nullopt;
  const auto length = stated_count(c.failure, Detail::length);
  const auto parts = stated_count(c.failure, Detail::parts);
  if (!length || !parts || *parts < 1 || *length < 1 ||
      std::max(*parts, *length) > std::int64_t{1} << 48) {
    return Finding{
        Confidence::high,
        std::nullopt,
        "A dimension is not a multiple of the number of devices that it is split over.",
        {},
        {offer(Action::make_divisible,
               "Pad the dimension, shrink its mesh axis, or give it `None` in the spec.")}};
  }
  const std::string dimension = stated(c.failure, Detail::dimension);
  const std::string shape = stated(c.failure, Detail::given);
  const std::int64_t ways = std::gcd(*length, *parts);
  return Finding{
      Confidence::high,
      std::nullopt,
      fmt::format("{}{} has size {}, which cannot be split {} ways.",
                  dimension.empty() ? "A dimension" : "Dimension " + dimension,
                  shape.empty() ? "" : " of an array of shape " + shape, *length, *parts),
      {},
      {offer(Action::make_divisible,
             fmt::format("Make it {}{}, or give it `None` in the spec.", round_up(*length, *parts),
                         ways > 1 ? fmt::format(", split it {} ways", ways) : ""))}};
}

}  // namespace

Cause indivisible_sharding() {
  return {.id = "indivisible-sharding",
          .title = "a dimension that its mesh axis does not divide",
          .meaning =
              "JAX splits a dimension evenly or not at all. A batch smaller than the data axis, or "
              "fewer key-value heads than the tensor axis, is the usual case. This is no failure "
              "of memory.",
          .help =
              "Pad or repeat the dimension, shrink the mesh axis, or leave the dimension whole. "
              "`hbmfit shape --mesh --spec` offers a spec that divides.",
          .rule = indivisible_sharding_rule};
}

}  // namespace hbmfit::causes
