#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

// Most jobs that do not say run on no more than this.
constexpr Bytes usual_device = gib(48);

Bytes largest_device() { return std::ranges::max(catalogue(), {}, &Device::nominal).nominal; }

std::string against(std::optional<Bytes> capacity, Bytes size) {
  if (!capacity) return size > largest_device() ? ", more than any device has" : "";
  if (size > *capacity && ratio(size, *capacity) < 1.1) return ", more than all that there is";
  if (size > *capacity)
    return fmt::format(", {:.1f} times all that there is", ratio(size, *capacity));
  return fmt::format(", {} of all that there is", percent(ratio(size, *capacity)));
}

// Named when one array with no other meaning takes three quarters of the device, or one request
// half.
std::optional<Finding> oversized_buffer_rule(const Case& c) {
  if (!is_about_device_memory(c) || c.failure.size_overflowed || is_module_load(c))
    return std::nullopt;
  const std::vector<Offer> offers = {offer(Action::check_shape), offer(Action::split_array),
                                     offer(Action::shard_array)};
  const auto capacity = c.profile.capacity;
  if (const Buffer* const array = outsized_array(c)) {
    const Bytes size = array->bytes - array->padding;
    const bool is_sure = capacity ? size > *capacity : c.profile.program.has_value();
    return Finding{is_sure ? Confidence::high : Confidence::medium,
                   total_of(*array),
                   fmt::format("One array takes {}{}.", to_string(size), against(capacity, size)),
                   {arithmetic_of(*array)},
                   offers};
  }

  const auto request = request_of(c);
  const Symptom symptom = c.failure.symptom;
  const bool is_one_block = c.failure.kind == FailureKind::compile
                                ? symptom == Symptom::array_too_large
                                : symptom == Symptom::request_refused ||
                                      symptom == Symptom::array_too_large ||
                                      symptom == Symptom::total_too_large;
  if (!request || !is_one_block || c.profile.program || c.failure.shape) return std::nullopt;
  const bool pool_is_empty = pool_in_use(c).value_or(1) < 0.2 && *request > gib(1);
  const auto free = stated(c.failure, Quantity::free);
  const bool dwarfs_free = free && *request > gib(8) && *request / 2 > *free;
  const bool is_huge = capacity ? ratio(*request, *capacity) >= 0.5
                                : *request > usual_device || pool_is_empty || dwarfs_free;
  if (!is_huge) return std::nullopt;
  // XLA asks for all of a program's temporaries at once; the eager frameworks, for one array.
  const bool is_array =
      c.evidence.framework == Framework::pytorch || symptom != Symptom::request_refused;
  const bool has_role = !c.profile.buffers.empty() && c.profile.buffers.front().likely_role;
  Finding finding{
      is_array && *request > capacity && !has_role ? Confidence::high : Confidence::medium,
      has_role ? std::nullopt : request,
      fmt::format("One request asks for {}{}.", to_string(*request),
                  pool_is_empty && !capacity ? ", and an almost empty pool cannot hold it"
                                             : against(capacity, *request)),
      {},
      offers};
  if (!is_array)
    finding.evidence.emplace_back(
        "It may be one array, or all of a compiled program's temporaries.");
  // A model's layers have been run before, on smaller inputs. Only a wild size suggests a slip.
  const bool is_in_model = std::ranges::count(c.evidence.frames, "forward", &Frame::function) > 0 ||
                           c.profile.training || c.profile.batch;
  if (is_in_model && *request < largest_device() && !fewer_tokens(c).empty()) {
    finding.offers = fewer_tokens(c);
    // Its user cannot split an array that a layer makes.
    if (is_array) return finding;
    append(finding.offers, offers);
  } else {
    append(finding.offers, fewer_tokens(c));
  }
  return finding;
}

}  // namespace

Cause oversized_buffer() {
  return {
      .id = "oversized-buffer",
      .title = "one very large array",
      .meaning =
          "A single array is near or past the size of the device. Freeing other memory cannot "
          "help. It often comes from a broadcast that was not meant, a `vmap` over a whole data "
          "set, or a table of all pairs.",
      .help =
          "Check the shape first. If it is meant, work on a piece at a time, or shard the array.",
      .rule = oversized_buffer_rule};
}

}  // namespace hbmfit::causes
