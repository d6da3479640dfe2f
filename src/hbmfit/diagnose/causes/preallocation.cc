#include <cmath>

#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"
#include "hbmfit/diagnose/holders.h"
#include "hbmfit/frameworks/pool.h"

namespace hbmfit::causes {
namespace {

// Named when more was free than was asked for, or a library had no room outside the pool.
std::optional<Finding> preallocation_rule(const Case& c) {
  if (c.hardware.backend != Backend::gpu || !is_about_device_memory(c)) return std::nullopt;
  const auto free = stated(c.failure, Quantity::free);
  const auto request = request_of(c);
  const auto capacity = c.profile.capacity;
  const bool is_pytorch = c.evidence.framework == Framework::pytorch;
  if (c.failure.symptom == Symptom::share_unavailable && free && capacity) {
    const double share = std::floor(100 * ratio(*free, *capacity)) / 100;
    if (share < 0.25) return std::nullopt;  // too little to serve from
    return Finding{Confidence::medium,
                   request,
                   "The server is set to take a larger share of the device than is free.",
                   {},
                   {offer(Action::lower_pool, fmt::format("to {:.2f} or less", share))}};
  }
  if (c.failure.symptom == Symptom::library_starved) {
    // PyTorch takes nothing in advance.
    return Finding{
        is_pytorch    ? Confidence::low
        : is_alone(c) ? Confidence::high
                      : Confidence::medium,
        std::nullopt,
        "Libraries allocate outside the framework's pool, and the pool may have left them no room.",
        {},
        {offer(Action::lower_pool, "0.05 lower")}};
  }
  if (!is_refusal(c) || !request) return std::nullopt;

  const Offer raise = offer(Action::raise_pool, how_to_raise_pool(c.evidence.jax_release));
  const auto allowed = stated(c.failure, Quantity::allowed);
  // PyTorch asks the driver for whole segments, of at least this size.
  const bool had_room = free && *free > *request + mib(20) && stated(c.failure, Quantity::used);
  if (had_room && allowed) {
    return Finding{Confidence::high,
                   capacity,
                   fmt::format("{} was free, but this process is only allowed {}.",
                               to_string(*free), to_string(*allowed)),
                   {},
                   {raise}};
  }
  if (had_room) {
    return Finding{
        Confidence::medium,
        capacity,
        fmt::format(
            "{} was free, more than the request, so a limit on this process probably refused it.",
            to_string(*free)),
        {"If you set none, the driver had no piece that large, or another process held the memory "
         "for a moment; on Windows, the page file may be too small."},
        {raise, offer(Action::defragment)}};
  }
  // The last quarter of the GPU only helps a near miss.
  const Bytes need = c.profile.program ? c.profile.program->total : *request;
  const bool may_suffice =
      c.profile.gap && capacity ? *c.profile.gap < *capacity / 4 : need < gib(96);
  if (!is_built_on_jax(c.framework) || !may_suffice) return std::nullopt;
  const std::optional<Release>& jax = c.evidence.jax_release;
  return Finding{Confidence::low,
                 std::nullopt,
                 pool_grows(jax)
                     ? fmt::format("Under {}, the pool grows to the whole GPU only if no setting "
                                   "fixes its size.",
                                   name_of(jax))
                     : fmt::format("By default, {} uses only 75% of the GPU.", name_of(jax)),
                 {},
                 {raise}};
}

}  // namespace

Cause preallocation() {
  return {.id = "preallocation",
          .title = "the memory pool's size",
          .meaning =
              "JAX takes 75% of a GPU when it starts, and TensorFlow nearly all. Before JAX "
              "0.12.1, or if a setting fixes its size, a job cannot use "
              "more than that pool, though the GPU has more; and NCCL, cuBLAS, cuDNN and other "
              "processes cannot use what is inside it, though it is empty.",
          .help =
              "Raise the pool's share if the job's own arrays do not fit; lower it if a library or "
              "another process cannot start.",
          .rule = preallocation_rule};
}

}  // namespace hbmfit::causes
