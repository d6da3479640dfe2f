#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when a traceback passes through a sharding call, and ends in an ordinary exception.
std::optional<Finding> api_misuse_rule(const Case& c) {
  if (c.failure.symptom != Symptom::sharding_call) return std::nullopt;
  const std::string call = stated(c.failure, Detail::operation);
  return Finding{
      Confidence::medium,
      std::nullopt,
      fmt::format("`{}` raised an ordinary exception, so it was probably given something that it "
                  "does not support. The cause is uncertain.",
                  call),
      {c.failure.quote},
      {offer(Action::check_call,
             c.framework == Framework::torch_xla
                 ? "`mark_sharding` works in place: do not keep its result, compute with it or "
                   "mark it again. Pass a plain tensor that is on the XLA device, call "
                   "`xr.use_spmd()` first, and give the spec one entry for each dimension."
                 : "The spec may have at most one entry for each dimension, and only names of the "
                   "mesh that is in force.")}};
}

}  // namespace

Cause api_misuse() {
  return {.id = "api-misuse",
          .title = "a sharding call that is not supported as used",
          .meaning =
              "A sharding call raised an ordinary exception. The message is often about the "
              "library's insides, and says little of what was wrong. This is no failure of memory.",
          .help = "Check the array, the mesh and the spec that the call was given.",
          .rule = api_misuse_rule};
}

}  // namespace hbmfit::causes
