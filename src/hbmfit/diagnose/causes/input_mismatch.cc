#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when IREE refused an input.
std::optional<Finding> input_mismatch_rule(const Case& c) {
  const std::string function = stated(c.failure, Detail::operation);
  const std::string of_function = function.empty() ? "" : fmt::format(" of `{}`", function);
  if (c.failure.symptom == Symptom::not_a_tensor) {
    return Finding{Confidence::medium,
                   std::nullopt,
                   fmt::format("An input{} should be a tensor and is not: most likely a bare "
                               "number was passed for a tensor of rank 0.",
                               of_function),
                   {},
                   {offer(Action::fix_input,
                          "For a `tensor<f16>` write `--input=f16=2.0`, not `--input=2.0`; "
                          "`1xf16=2.0` has rank 1, and is refused too.")}};
  }
  if (c.failure.symptom != Symptom::input_mismatch) return std::nullopt;
  Finding finding{
      Confidence::high,
      std::nullopt,
      fmt::format("The inputs do not match the signature{}.", of_function),
      {},
      {offer(
          Action::fix_input,
          "Give one `--input=` for each argument, in order: `2x3xf32=0` for a `tensor<2x3xf32>`, "
          "`f16=2.0` for a `tensor<f16>`. `hbmfit inputs MODULE` prints valid flags.")}};
  finding.evidence.push_back(fmt::format("The log says: {}.", c.failure.quote));
  return finding;
}

}  // namespace

Cause input_mismatch() {
  return {.id = "input-mismatch",
          .title = "inputs unlike the signature",
          .meaning =
              "IREE checks each input's kind, rank, shape and element type against the function's "
              "signature. A tensor of rank 0 is still a tensor, so a bare number does not pass for "
              "one. This is no failure of memory.",
          .help =
              "Give one `--input=SHAPExTYPE=VALUES` for each argument, in order; for rank 0, "
              "`--input=f16=2.0`.",
          .rule = input_mismatch_rule};
}

}  // namespace hbmfit::causes
