#include <cmath>

#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

std::string amount_to_lower(const Case& c) {
  if (!c.profile.gap) return " by 0.05";
  const auto share_of = [&](Bytes device) {
    return std::ceil(100 * ratio(*c.profile.gap, device)) / 100;
  };
  if (c.profile.capacity) return fmt::format(" by {:.2f} or more", share_of(*c.profile.capacity));
  return fmt::format(" by enough to free {}: {:.2f} on a device of 32 GiB, {:.2f} on one of 80",
                     to_string(*c.profile.gap), share_of(gib(32)), share_of(gib(80)));
}

// Outside a server, the cache grows with the batch and with what has been generated.
std::optional<Finding> of_generation(const Case& c) {
  if (presumed_bytes_in(c.profile, Role::kv_cache) == Bytes{}) return std::nullopt;
  auto finding = c.profile.program ? finding_for_role(c, Role::kv_cache)
                                   : Finding{Confidence::medium, c.profile.capacity};
  if (!finding) return std::nullopt;
  finding->summary = c.profile.program ? fmt::format("The key-value cache takes {}.",
                                                     amount_of(c, Role::kv_cache, *finding->bytes))
                                       : "Memory ran out as the key-value cache was extended. It "
                                         "grows with the batch, and with every token generated.";
  finding->offers = {offer(Action::smaller_batch), offer(Action::shorter_sequence),
                     offer(Action::cache_8bit)};
  return finding;
}

Finding too_small(const Case& c) {
  const auto needed = stated_count(c.failure, Detail::tokens_needed);
  const auto available = stated_count(c.failure, Detail::tokens_available);
  Finding finding{Confidence::high, stated(c.failure, Quantity::requested)};
  if (available) {
    finding.summary = fmt::format(
        "The weights leave room to cache {} tokens, but the server must be able to hold one "
        "request of {}.",
        *available, needed ? std::to_string(*needed) : "the model's full length");
    finding.offers = {offer(Action::shorter_context, std::to_string(*available))};
  } else {
    finding.summary =
        "The weights and the trial run leave too little of the server's share for the cache.";
    finding.offers = {offer(Action::shorter_context, "N")};
  }
  append(finding.offers, {offer(Action::larger_cache), offer(Action::cache_8bit),
                          offer(Action::quantise), offer(Action::more_devices)});
  return finding;
}

// Named when one of a server's checks on its cache failed, its cache leaves too little, or a listed
// buffer or the line that failed is a cache.
std::optional<Finding> kv_cache_rule(const Case& c) {
  if (c.failure.symptom == Symptom::cache_too_small) return too_small(c);
  if (!is_about_device_memory(c) || c.profile.before_batch) return std::nullopt;
  if (!c.profile.serving) return of_generation(c);
  const Offer shrink = offer(Action::smaller_cache, amount_to_lower(c));
  if (auto finding = finding_for_role(c, Role::kv_cache)) {
    finding->summary = fmt::format(
        "The key-value cache takes {}: the server made it as large as its share of the device "
        "allows.",
        size_and_share(c, *finding->bytes));
    finding->evidence.emplace_back(
        "Inferred: it is the part of the arguments that is updated in place.");
    finding->offers = {shrink};
    return finding;
  }
  if (!is_refusal(c)) return std::nullopt;
  return Finding{Confidence::medium,
                 std::nullopt,
                 "The key-value cache takes all that the weights leave of the server's share, and "
                 "too little remains beside it.",
                 {},
                 {shrink, offer(Action::fewer_batched_tokens), offer(Action::smaller_batch)}};
}

}  // namespace

Cause kv_cache() {
  return {.id = "kv-cache",
          .title = "the key-value cache",
          .meaning =
              "A server keeps the keys and values of every token in every open request. vLLM gives "
              "this cache all that the weights leave of its share of the device, so what runs "
              "afterwards has only the remainder.",
          .help =
              "If one request does not fit in the cache, shorten the context or free room for it. "
              "If the cache leaves too little for the program, lower the server's share.",
          .rule = kv_cache_rule};
}

}  // namespace hbmfit::causes
