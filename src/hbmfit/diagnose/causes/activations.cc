#include <algorithm>
#include <cctype>

#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"
#include "hbmfit/profile/role_names.h"

namespace hbmfit::causes {
namespace {

bool computes_in_16_bits(const Profile& profile) {
  Bytes balance;
  for (const Buffer& buffer : profile.buffers) {
    if (!buffer.shape || !is_floating(buffer.shape->type) ||
        (buffer.role != Role::activations && buffer.role != Role::logits &&
         buffer.role != Role::casts))
      continue;
    balance += total_of(buffer) * (buffer.shape->type.bits <= 16 ? 2 : -1);  // by elements
  }
  return balance > Bytes{};
}

std::vector<Offer> offers_for(const Case& c) {
  std::vector<Offer> offers = fewer_tokens(c);
  // A table of all pairs of examples is not the sum of its microbatches' tables.
  const std::vector<const Buffer*> listed = listed_in(c.profile, Role::activations);
  const bool has_shape = !listed.empty() && listed.front()->shape;
  if (has_shape && listed.front()->shape->dims.size() == 2 &&
      listed.front()->shape->dims[0] == listed.front()->shape->dims[1]) {
    std::erase_if(offers,
                  [](const Offer& o) { return o.change.action == Action::accumulate_gradients; });
  }
  // MaxText has policies that recompute more.
  if (is_training_step(c) && (!c.profile.recomputes || c.framework == Framework::maxtext))
    offers.push_back(offer(Action::remat));
  // A snapshot has no shapes, and so cannot show its batch.
  if (c.profile.is_whole && !c.profile.batch)
    offers.push_back(
        offer(has_shape || listed.empty() ? Action::shard_array : Action::smaller_batch));
  if (!computes_in_16_bits(c.profile)) offers.push_back(offer(Action::bf16_compute));
  return offers;
}

// A full device in mid-step is most often full of activations, though no figure shows it.
std::optional<Finding> candidate(const Case& c) {
  if (!is_refusal(c) || is_module_load(c) || c.profile.program) return std::nullopt;
  const std::vector<const Buffer*> listed = listed_in(c.profile, Role::activations);
  if (listed.empty() || listed.front()->shape->dims.size() < 3) {
    return Finding{Confidence::low,
                   std::nullopt,
                   "If the batch's own values fill the device, a smaller batch will show it.",
                   {},
                   offers_for(c)};
  }
  const Buffer& array = *listed.front();
  return Finding{Confidence::medium,
                 array.bytes,
                 fmt::format("The array has the shape of an activation for a batch of {}, and a "
                             "model makes many such.",
                             array.shape->dims[0]),
                 {arithmetic_of(array)},
                 offers_for(c)};
}

// A list that is cut short may show little of the total. If it is all stacks that one loop keeps
// for the backward pass, the rest is probably more of them.
std::optional<Finding> kept_by_loop(const Case& c) {
  const std::vector<const Buffer*> listed = listed_in(c.profile, Role::activations);
  if (c.profile.is_whole || !c.profile.program || c.profile.program->temporaries ||
      listed.empty() || !is_training_step(c))
    return std::nullopt;
  if (!std::ranges::all_of(c.profile.buffers, [](const Buffer& buffer) {
        return !buffer.listed || (buffer.stacked && buffer.role == Role::activations);
      }))
    return std::nullopt;
  Finding finding{Confidence::medium,
                  c.profile.program->total,
                  fmt::format("Every listed buffer is kept for each of a loop's {} passes, and the "
                              "rest of the total is probably more of the same.",
                              listed.front()->shape->dims[0]),
                  {arithmetic_of(*listed.front())},
                  {offer(Action::checkpoint_loop)}};
  finding.leaves_questions = true;
  return finding;
}

// Named when the temporaries or results are of no kind that has a cause of its own.
std::optional<Finding> activations_rule(const Case& c) {
  if (c.profile.before_batch || c.profile.in_optimizer) return std::nullopt;
  if (is_built_on_jax(c.framework)) {
    if (auto finding = kept_by_loop(c)) return finding;
  }
  // One array that is nearly everything is a cause of its own.
  const Buffer* const outsized = outsized_array(c);
  const Confidence at_most = outsized != nullptr &&
                                     ratio(total_of(*outsized), total_of(c.profile)) > 0.6 &&
                                     outsized->count == 1
                                 ? Confidence::low
                                 : Confidence::high;
  auto finding = finding_for_role(c, Role::activations);
  // Results that replace no state are made of the batch as activations are.
  const Bytes results =
      undonated_state(c) > Bytes{} ? Bytes{} : presumed_bytes_in(c.profile, Role::outputs);
  if (results > (finding ? *finding->bytes : Bytes{})) {
    if (const auto confidence = weigh(c, results, results)) {
      finding = Finding{std::min(*confidence, at_most), results,
                        fmt::format("The program's results take {}.", size_and_share(c, results))};
      if (c.evidence.framework == Framework::torch_xla)
        finding->evidence.emplace_back(
            "Every tensor still alive when the graph runs is a result, so one that runs in "
            "mid-step keeps them all.");
      finding->title = "the program's results";
      finding->offers = offers_for(c);
      return finding;
    }
  }
  if (!finding || (c.failure.shape && is_refusal(c))) return candidate(c);
  const std::vector<const Buffer*> listed = listed_in(c.profile, Role::activations);
  finding->confidence = std::min(finding->confidence, at_most);
  Bytes in_stacks;
  for (const Buffer* buffer : listed) in_stacks += buffer->stacked ? total_of(*buffer) : Bytes{};
  const bool stacked = ratio(in_stacks, bytes_in(c.profile, Role::activations)) > 0.8;
  finding->title = name_of(Role::activations, c.profile);
  std::string subject(finding->title);
  subject[0] = static_cast<char>(std::toupper(subject[0]));
  finding->summary =
      listed.empty()
          ? fmt::format(
                "Temporaries take {}. Most are usually activations, which grow with the batch.",
                amount_of(c, Role::activations, *finding->bytes))
          : fmt::format("{}{} take {}.", subject, stacked ? " kept for every pass of a loop" : "",
                        amount_of(c, Role::activations, *finding->bytes));
  finding->offers = offers_for(c);
  return finding;
}

}  // namespace

Cause activations() {
  return {.id = "activations",
          .title = "activations",
          .meaning =
              "Activations are the values that a batch makes on its way through the model. They "
              "grow with the batch and with the length of the sequence. Training keeps those of "
              "every layer for the backward pass, and a loop keeps them for every pass.",
          .help =
              "Recompute them in the backward pass, accumulate gradients over smaller batches, or "
              "compute in 16 bits.",
          .rule = activations_rule};
}

}  // namespace hbmfit::causes
