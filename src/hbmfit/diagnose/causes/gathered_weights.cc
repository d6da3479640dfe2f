#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when a matrix comes from an all-gather.
std::optional<Finding> gathered_weights_rule(const Case& c) {
  auto finding = finding_for_role(c, Role::gathered_weights);
  if (!finding) return std::nullopt;
  finding->summary = fmt::format("Sharded weights gathered whole on each device take {}.",
                                 size_and_share(c, *finding->bytes));
  finding->offers = {offer(Action::keep_sharded)};
  return finding;
}

}  // namespace

Cause gathered_weights() {
  return {.id = "gathered-weights",
          .title = "sharded weights made whole",
          .meaning =
              "Fully sharded training gathers each weight just before it is used. That is cheap "
              "for one layer, but not for an embedding or an output layer with a large vocabulary, "
              "or when the compiler gathers many layers early.",
          .help =
              "Split such a weight along an axis that its product keeps, as tensor parallelism "
              "does, so that it need not be gathered.",
          .rule = gathered_weights_rule};
}

}  // namespace hbmfit::causes
