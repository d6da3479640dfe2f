#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when the compiler gives a total and no breakdown.
std::optional<Finding> over_capacity_rule(const Case& c) {
  const auto& program = c.profile.program;
  const bool has_breakdown = (program && program->temporaries) || !c.failure.buffers.empty();
  if (c.failure.kind != FailureKind::compile || c.failure.symptom != Symptom::total_too_large ||
      has_breakdown)
    return std::nullopt;
  const double times =
      program && c.profile.capacity ? ratio(program->total, *c.profile.capacity) : 0;
  Finding finding{Confidence::high, program ? std::optional(program->total) : std::nullopt,
                  times >= 1.5
                      ? fmt::format("The program needs {:.1f} times what the device has, and the "
                                    "log does not say for what.",
                                    times)
                      : "The log gives no breakdown, so it cannot say where the memory goes."};
  finding.evidence.emplace_back(
      c.profile.before_batch
          ? "No batch is involved yet, so it is probably weights that are made whole on one device."
          : "The candidates are activations, attention scores or logits, which grow with the "
            "batch, and weights and optimizer state, which do not. Halve the batch, and see "
            "whether the total moves.");
  finding.leaves_questions = true;
  finding.offers = fewer_tokens(c);
  if (c.profile.training && !c.profile.before_batch) finding.offers.push_back(offer(Action::remat));
  if (c.profile.serving) finding.offers.push_back(offer(Action::smaller_cache));
  finding.offers.push_back(smaller_state(c).front());
  return finding;
}

}  // namespace

Cause over_capacity() {
  return {.id = "over-capacity",
          .title = "a total that is too large",
          .meaning =
              "The compiler says that the whole program needs more than the device has, and the "
              "log does not say for what.",
          .help =
              "Get the compiler's full report. Meanwhile, halve the batch: if the total barely "
              "moves, the weights and optimizer state are the cause.",
          .rule = over_capacity_rule};
}

}  // namespace hbmfit::causes
