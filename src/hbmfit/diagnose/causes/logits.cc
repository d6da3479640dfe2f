#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Named when a buffer has a vocabulary's axis, or the operation or the line that failed names the
// loss.
std::optional<Finding> logits_rule(const Case& c) {
  auto finding = finding_for_role(c, Role::logits);
  if (!finding) return std::nullopt;
  finding->summary =
      listed_in(c.profile, Role::logits).empty()
          ? fmt::format(
                "The request of {} was made inside the loss, so it is probably a copy of the "
                "logits.",
                to_string(*finding->bytes))
          : fmt::format("The logits, one score for each token and each word, take {}.",
                        amount_of(c, Role::logits, *finding->bytes));
  finding->offers = {offer(Action::blockwise_loss), offer(Action::vocabulary_blocks)};
  append(finding->offers, fewer_tokens(c));
  return finding;
}

}  // namespace

Cause logits() {
  return {.id = "logits",
          .title = "logits",
          .meaning =
              "The output layer gives one score for every token and every word of the vocabulary. "
              "With a large vocabulary this is the largest activation by far, and the loss often "
              "keeps an f32 copy and a gradient beside it.",
          .help =
              "Compute the output layer and the loss in blocks. For generation, compute the logits "
              "of the last position only.",
          .rule = logits_rule};
}

}  // namespace hbmfit::causes
