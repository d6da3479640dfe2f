#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/cause.h"
#include "hbmfit/diagnose/holders.h"

namespace hbmfit::causes {
namespace {

// While weights are being made or loaded, they are what is resident, and that says more.
Confidence at_most_for_stage(const Case& c, Confidence confidence) {
  return c.profile.before_batch ? Confidence::low : confidence;
}

std::optional<Finding> from_figures(const Case& c) {
  const auto request = request_of(c);
  const auto capacity = c.profile.capacity;
  const auto free = stated(c.failure, Quantity::free);
  const auto used =
      free ? stated(c.failure, Quantity::used)
           : std::max(stated(c.failure, Quantity::used), stated(c.failure, Quantity::own_process));
  if (capacity && request > capacity) return std::nullopt;
  if (used && capacity) {
    const double share = ratio(*used, *capacity);
    if (share < 0.25 || (free && request && *free > *request + gib(1))) return std::nullopt;
    return Finding{at_most_for_stage(c, share >= 0.65 ? Confidence::high : Confidence::medium),
                   used,
                   fmt::format("This process's own arrays already take {}, {} of what it may use.",
                               to_string(*used), percent(share))};
  }
  if (!free || !request) return std::nullopt;
  // A TPU belongs to one process, so whatever is not free is this process's.
  const bool is_sure = c.hardware.backend == Backend::tpu &&
                       (c.failure.kind == FailureKind::program_load || *request < gib(4));
  const std::optional<Bytes> held =
      capacity > free ? std::optional(*capacity - *free) : std::nullopt;
  Finding finding{at_most_for_stage(c, *free >= *request ? Confidence::low
                                       : is_sure         ? Confidence::high
                                                         : Confidence::medium),
                  held,
                  fmt::format("Arrays already on the device{} left only {} free.",
                              held ? " take " + to_string(*held) + ", and" : "", to_string(*free))};
  if (c.failure.kind == FailureKind::program_load)
    finding.evidence.emplace_back("The program compiled, so it would fit an empty device.");
  return finding;
}

std::optional<Finding> from_signs(const Case& c) {
  const auto request = request_of(c);
  // A program that overflows the pool fills it with its own results first.
  const bool could_fill_pool =
      c.profile.program && c.profile.program->total > c.profile.capacity.value_or(gib(8));
  if (const auto in_use = pool_in_use(c); in_use >= 0.6 && !could_fill_pool) {
    return Finding{
        at_most_for_stage(c, Confidence::medium), std::nullopt,
        fmt::format("The allocator's map shows {} of its pool already in use.", percent(*in_use))};
  }
  if (is_module_load(c))
    return Finding{Confidence::low, std::nullopt,
                   "Modules that this process loaded earlier may still hold their weights."};
  if (c.profile.program && c.profile.modest) {
    return Finding{
        Confidence::medium, std::nullopt,
        fmt::format("The whole program needs only {}, so the memory was taken before it ran.",
                    to_string(c.profile.program->total))};
  }
  if (c.profile.program || pool_in_use(c) || (c.profile.capacity && request > c.profile.capacity))
    return std::nullopt;
  if (!request || *request >= gib(1))
    return Finding{Confidence::low, std::nullopt,
                   "This process's other arrays may have left too little."};
  return Finding{at_most_for_stage(c, Confidence::medium), std::nullopt,
                 fmt::format("A request of {} is modest, so the device was nearly full before it.",
                             to_string(*request))};
}

// In mid-step, most of what is resident is usually the step's own. An eager framework is taken to
// be there, unless it fails in a notebook and outside any model: earlier cells leave arrays behind.
bool is_in_mid_step(const Case& c) {
  if (c.failure.kind != FailureKind::allocation || c.profile.program) return false;
  const auto& frames = c.evidence.frames;
  if (c.profile.training || !listed_in(c.profile, Role::activations).empty() ||
      std::ranges::count(frames, "forward", &Frame::function) > 0)
    return true;
  return c.framework == Framework::pytorch && std::ranges::none_of(frames, [](const Frame& frame) {
           return contains_any(frame.file, {"ipykernel", "ipython-input"});
         });
}

// Named when the request would fit an empty device, and this process holds the rest.
std::optional<Finding> resident_buffers_rule(const Case& c) {
  if (!is_refusal(c)) return std::nullopt;
  const bool has_figures = stated(c.failure, Quantity::free) ||
                           (stated(c.failure, Quantity::used) && c.profile.capacity);
  auto finding = has_figures ? from_figures(c) : from_signs(c);
  if (!finding) return std::nullopt;
  finding->leaves_questions = true;
  // What the traceback shows, or a request that dwarfs what was free, says more than a full device.
  const auto free = stated(c.failure, Quantity::free);
  const bool dwarfs_free = !c.profile.capacity && c.failure.kind == FailureKind::allocation &&
                           request_of(c) > std::max(gib(8), free.value_or(gib(1 << 20)) * 2);
  // So does a device that others had filled.
  const auto crowding = crowding_of(c);
  const bool others_filled_it =
      !has_figures && crowding && crowding->is_jobs_device && crowding->sure > crowding->total / 2;
  // And what fills a server's device is its cache, by design.
  if (others_filled_it || c.profile.serving || has_known_request(c) ||
      presumed_bytes_in(c.profile, Role::kv_cache) > Bytes{} || c.profile.in_optimizer ||
      dwarfs_free)
    finding->confidence = Confidence::low;
  const auto& chunks = c.failure.chunks;
  if (const auto most = std::ranges::max_element(
          chunks, {}, [](const ChunkGroup& g) { return g.each * g.count; });
      most != chunks.end()) {
    const bool like_request = most->count > 1 && request_of(c) &&
                              ratio(most->each, *request_of(c)) > 0.99 &&
                              ratio(most->each, *request_of(c)) < 1.01;
    finding->evidence.push_back(fmt::format(
        "The allocator's dump shows {} of {}{}.", count_of(most->count, "array"),
        to_string(most->each),
        like_request ? ", the size of the request: earlier results seem to be still alive" : ""));
  }
  const bool is_steps_own = is_in_mid_step(c);
  if (is_steps_own) finding->offers = fewer_tokens(c);
  // With one example, all that is left of fewer tokens is to cut it short.
  if (is_steps_own && is_training_step(c)) {
    std::vector<Offer>& offers = finding->offers;
    offers.insert(c.profile.batch == 1 ? offers.begin() : offers.end(), offer(Action::remat));
  }
  finding->offers.push_back(offer(Action::free_arrays));
  return finding;
}

}  // namespace

Cause resident_buffers() {
  return {.id = "resident-buffers",
          .title = "this process's other arrays",
          .meaning =
              "The request would fit an empty device, but this process's other arrays left too "
              "little: weights, optimizer state, the activations so far, staged batches, or "
              "results that are still referred to. The request that fails is only the last straw, "
              "and the line in the traceback is only where it was made.",
          .help =
              "Find what is alive, and free or shrink it. A compiler checks a program against an "
              "empty device, so one that compiles can still fail to load.",
          .rule = resident_buffers_rule};
}

}  // namespace hbmfit::causes
