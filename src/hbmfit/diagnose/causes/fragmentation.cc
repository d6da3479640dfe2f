#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"
#include "hbmfit/profile/snapshot_profile.h"

namespace hbmfit::causes {
namespace {

std::optional<Finding> within_program(const Case& c) {
  const Bytes gaps = bytes_in(c.profile, Role::fragmentation);
  const double share = ratio(gaps, total_of(c.profile));
  const bool closes_gap = c.profile.gap && gaps >= *c.profile.gap;
  if (share < (closes_gap ? 0.02 : 0.1)) return std::nullopt;
  // The compiler stops improving a layout that it cannot fit, so this is as much effect as cause.
  return Finding{share >= 0.2 ? Confidence::medium : Confidence::low, gaps,
                 fmt::format("Gaps between the temporaries waste {}. No setting removes them; they "
                             "shrink with the large temporaries.",
                             to_string(gaps))};
}

// The top of a recording's range is the most that its allocator held.
std::optional<Finding> within_recording(const Case& c) {
  const ProgramTotals& totals = c.profile.program.value();
  if (totals.over <= totals.total / 10) return std::nullopt;
  return Finding{totals.over > totals.total / 4 ? Confidence::medium : Confidence::low,
                 totals.over,
                 fmt::format("The allocator held up to {} more than this peak, cached or in gaps.",
                             to_string(totals.over)),
                 {},
                 {offer(Action::defragment)}};
}

// Named when a request failed although enough was free or cached, or gaps are a large part of a
// program.
std::optional<Finding> fragmentation_rule(const Case& c) {
  if (is_recording(c.profile) && !is_refusal(c)) return within_recording(c);
  if (c.failure.kind == FailureKind::compile || (c.profile.is_whole && !is_refusal(c)))
    return within_program(c);
  const auto request = request_of(c);
  if (!is_refusal(c) || !request) return std::nullopt;
  const auto free = stated(c.failure, Quantity::free);
  const auto cached = stated(c.failure, Quantity::cached);
  const auto used = stated(c.failure, Quantity::used);
  auto capacity = c.profile.capacity;
  if (!capacity && used && cached && free) capacity = *used + *cached + *free;
  const std::vector<Offer> offers = {offer(Action::defragment)};

  if (c.hardware.backend == Backend::tpu && free >= request) {
    const auto piece = stated(c.failure, Quantity::largest_gap);
    return Finding{
        Confidence::high,
        free,
        fmt::format("{} is free, enough for the request, but {}.", to_string(*free),
                    piece ? "the largest piece is " + to_string(*piece) : "not in one piece"),
        {},
        offers};
  }
  // What is idle inside the allocator. A little always is.
  std::optional<Bytes> idle;
  if (cached && free < request && *cached + free.value_or(Bytes{}) >= *request) idle = cached;
  // A pool is all the process's own; a limit that PyTorch states also covers what is not its.
  if (!free && c.framework != Framework::pytorch && used && capacity &&
      *capacity - *used >= *request)
    idle = *capacity - *used;
  if (!idle || !capacity) return std::nullopt;
  const double share = ratio(*idle, *capacity);
  if (share < 0.02) return std::nullopt;
  return Finding{
      share >= 0.2   ? Confidence::high
      : share >= 0.1 ? Confidence::medium
                     : Confidence::low,
      idle,
      fmt::format("The allocator holds {} unused, but in pieces too small for the request.",
                  to_string(*idle)),
      {},
      offers};
}

}  // namespace

Cause fragmentation() {
  return {
      .id = "fragmentation",
      .title = "fragmentation",
      .meaning =
          "An array needs one unbroken piece of memory. At run time, long-lived arrays can leave "
          "enough free bytes but no piece large enough. Within a compiled program, the gaps "
          "between temporaries count towards its size; those shrink when the large temporaries do.",
      .help =
          "At run time, make long-lived arrays first and keep shapes fixed; in PyTorch, use "
          "expandable segments.",
      .rule = fragmentation_rule};
}

}  // namespace hbmfit::causes
