#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/diagnose/cause.h"
#include "hbmfit/diagnose/device_maker.h"
#include "hbmfit/diagnose/holders.h"

namespace hbmfit::causes {
namespace {

// The log's own word comes before a listing's.
std::optional<ListedProcess> tpu_holder(const Case& c) {
  const auto named = stated_count(c.failure, Detail::process);
  if (c.evidence.listing && c.hardware.backend == Backend::tpu) {
    for (const ListedProcess& process : c.evidence.listing->processes) {
      if (!process.is_job && process.pid == named.value_or(process.pid)) return process;
    }
  }
  return named ? std::optional(ListedProcess{.pid = *named}) : std::nullopt;
}

std::string how_to_look(const Case& c) {
  if (const auto process = tpu_holder(c)) {
    return fmt::format(
        "`ps -fp {}`, and end that process if it is yours. A notebook holds the TPU until its "
        "kernel restarts.",
        process->pid);
  }
  if (c.hardware.backend == Backend::tpu) {
    return "`sudo lsof -w /dev/vfio/* /dev/accel*`, and end that process if it is yours. If there "
           "is none, remove `/tmp/libtpu_lockfile`.";
  }
  if (is_on_trainium(c)) {
    return "`neuron-ls`. End what is stale, or choose free cores with `NEURON_RT_VISIBLE_CORES`.";
  }
  if (is_on_amd(c)) {
    return "`rocm-smi --showpids`. End what is stale, or choose a free GPU with "
           "`HIP_VISIBLE_DEVICES`.";
  }
  if (c.hardware.backend == Backend::unknown)
    return "If it is a GPU, `nvidia-smi` or `rocm-smi --showpids`; a TPU is never shared.";
  return "`nvidia-smi`, or `rocm-smi --showpids` on AMD. End what is stale, or choose a free GPU "
         "with `CUDA_VISIBLE_DEVICES` or `HIP_VISIBLE_DEVICES`.";
}

// With a listing there is no need to look.
std::string what_to_do(const Listing& listing, const Crowding& crowding) {
  constexpr std::size_t most_named = 4;
  std::vector<std::int64_t> pids;
  for (const ListedProcess* holder : holders_of(listing, crowding.device)) {
    if (!holder->is_job && holder->bytes > crowding.total / 50 && pids.size() < most_named)
      pids.push_back(holder->pid);
  }
  std::string end =
      pids.empty() ? "Run `hbmfit devices` on the host to see who it is, and end what is stale."
                   : fmt::format("`ps -fp {}`, and end what is stale and yours.", join(pids, ","));
  for (std::size_t i = 0; i < listing.devices.size(); ++i) {
    const ListedDevice& device = listing.devices[i];
    const auto taken = taken_on(device);
    if (!taken || device.total < crowding.total / 2 || *taken > *device.total / 20 ||
        contains(device.index, "/") || has_slices(listing, i))
      continue;
    return fmt::format("{} Or use {}, which is free: `{}_VISIBLE_DEVICES={}`.", end,
                       title_of(device), device.vendor == Vendor::amd ? "HIP" : "CUDA",
                       device.index);
  }
  return end;
}

// Adds who the holders are, if a listing shows a GPU that is crowded.
Finding with_holders(const Case& c, Finding finding) {
  const auto crowding = crowding_of(c);
  if (!crowding || is_alone(c)) return finding;
  const Listing& listing = *c.evidence.listing;
  finding.evidence = holder_lines(listing, crowding->device);
  finding.evidence.insert(
      finding.evidence.begin(),
      fmt::format("{}, {} of {}'s {} was taken.", source_of(listing), to_string(crowding->most),
                  title_of(listing.devices[crowding->device]), to_string(crowding->total)));
  finding.offers = {offer(Action::find_holders, what_to_do(listing, *crowding))};
  return finding;
}

Finding from_listing(const Case& c, const Crowding& crowding) {
  const std::string gpu = title_of(c.evidence.listing->devices[crowding.device]);
  const Bytes need = c.profile.program ? c.profile.program->total : request_of(c).value_or(Bytes{});
  Finding finding{Confidence::medium, crowding.most};
  if (ratio(crowding.sure, crowding.total) > notable_share) {
    // Less only matters to a job that needs nearly all.
    const bool is_decisive =
        ratio(crowding.sure, crowding.total) > 0.4 || need > crowding.total - crowding.sure;
    if (is_decisive && crowding.is_jobs_device) finding.confidence = Confidence::high;
    finding.bytes = crowding.sure;
    finding.summary =
        fmt::format("Other processes hold {}{} of {}'s {}{}.",
                    crowding.most - crowding.sure > crowding.total / 20 ? "at least " : "",
                    to_string(crowding.sure), gpu, to_string(crowding.total),
                    crowding.is_jobs_device ? "" : ", which matters if the job uses that one");
  } else {
    if (crowding.looks_like_job || !crowding.is_jobs_device) finding.confidence = Confidence::low;
    finding.summary = fmt::format(
        "{} holds much of {}{}. That is the cause only if it is not the job itself, as a "
        "notebook's kernel may be.",
        crowding.may_be_job != nullptr ? title_of(*crowding.may_be_job) : "Something", gpu,
        crowding.looks_like_job ? ", about what this framework takes by default" : "");
  }
  if (need > crowding.total) {
    finding.confidence = Confidence::low;
    finding.summary += " But even all of it would be too little.";
  }
  return with_holders(c, std::move(finding));
}

Finding busy(const Case& c, const Offer& look) {
  const auto process = tpu_holder(c);
  const std::string holder = process ? title_of(*process) : "Another process";
  if (c.hardware.backend == Backend::tpu) {
    return {Confidence::high,
            std::nullopt,
            holder + " holds the TPU, which only one process can use at a time.",
            {},
            {look}};
  }
  return with_holders(
      c, {Confidence::high,
          std::nullopt,
          c.failure.symptom == Symptom::context_refused
              ? "Other processes hold so much of the GPU that this one could not even start on it."
              : "Another process holds the GPU, which is probably in exclusive mode.",
          {},
          {look}});
}

std::optional<Bytes> held_by_others(const Case& c) {
  const auto free = stated(c.failure, Quantity::free);
  const auto used = stated(c.failure, Quantity::used);
  if (!free || !c.profile.capacity || (!used && c.failure.symptom != Symptom::share_unavailable))
    return std::nullopt;
  const Bytes in_allocator =
      used.value_or(Bytes{}) + stated(c.failure, Quantity::cached).value_or(Bytes{});
  return *c.profile.capacity - *free -
         std::max(in_allocator, stated(c.failure, Quantity::own_process).value_or(Bytes{}));
}

// A pool is a share of what was free when the process started.
bool has_tiny_pool(const Case& c) {
  return stated(c.failure, Quantity::capacity) && !stated(c.failure, Quantity::free) &&
         c.profile.capacity < gib(1);
}

// Named when the device is busy, much of it is held outside this process, or a library or a module
// failed to load.
std::optional<Finding> other_process_rule(const Case& c) {
  const Offer look = offer(Action::find_holders, how_to_look(c));
  if (c.failure.kind == FailureKind::device_busy) return busy(c, look);
  if (c.hardware.backend == Backend::tpu || c.hardware.backend == Backend::cpu ||
      !is_about_device_memory(c))
    return std::nullopt;
  // The failure's own figures come first, since a listing is from another moment.
  const bool is_starved = c.failure.symptom == Symptom::library_starved;
  const auto foreign = is_starved ? std::nullopt : held_by_others(c);
  const auto crowding = crowding_of(c);
  if (crowding && !foreign && c.failure.kind != FailureKind::none && !c.failure.size_overflowed) {
    if (!is_alone(c)) return from_listing(c, *crowding);
    // The job's own ranks are gone from a later listing, and are one job to a watcher.
    if (!is_starved && !has_tiny_pool(c)) return std::nullopt;
  }
  if (is_starved && crowding) {
    return Finding{Confidence::low,
                   std::nullopt,
                   "Several ranks of this job may have been given the same GPU.",
                   {},
                   {look}};
  }
  if (is_starved) {
    return Finding{Confidence::medium,
                   std::nullopt,
                   "Another process, or another rank of this job, may hold the GPU's memory.",
                   {},
                   {look}};
  }
  if (foreign) {
    // A context and its libraries take up to about this much.
    const bool is_beyond_doubt =
        *foreign > gib(2) && ratio(*foreign, *c.profile.capacity) > notable_share;
    if (c.failure.symptom != Symptom::share_unavailable && !is_beyond_doubt) return std::nullopt;
    Finding finding{Confidence::high,
                    foreign,
                    fmt::format("{} of the device's {} is held outside this process.",
                                to_string(*foreign), to_string(*c.profile.capacity)),
                    {},
                    {look}};
    // A server can often do with what is left.
    if (const double left = 1 - ratio(*foreign, *c.profile.capacity);
        c.failure.symptom == Symptom::share_unavailable && left >= 0.5) {
      finding.offers.insert(finding.offers.begin(),
                            offer(Action::lower_pool,
                                  fmt::format("to {:.2f} or less", std::floor(100 * left) / 100)));
    }
    for (const Holder& holder : c.failure.holders)
      finding.evidence.push_back(
          fmt::format("Process {} has {}.", holder.process, to_string(holder.bytes)));
    return finding.evidence.empty() ? with_holders(c, finding) : finding;
  }
  if (!is_refusal(c)) return std::nullopt;
  if (is_module_load(c)) {
    const bool is_modest = request_of(c).value_or(Bytes{}) <= c.profile.capacity.value_or(gib(16));
    return Finding{is_modest ? Confidence::medium : Confidence::low,
                   std::nullopt,
                   "Another process may hold the GPU's memory. That is the commonest reason for a "
                   "load to fail, and the quickest to check.",
                   {},
                   {look}};
  }
  if (has_tiny_pool(c)) {
    return Finding{
        Confidence::high,
        c.profile.capacity,
        fmt::format("The pool is only {}, so little of the GPU was free when this process started.",
                    to_string(*c.profile.capacity)),
        {},
        {look}};
  }
  if (!c.profile.modest || stated(c.failure, Quantity::used)) return std::nullopt;
  const bool is_tiny = request_of(c) < mib(1) && c.profile.before_batch;
  return Finding{is_tiny ? Confidence::medium : Confidence::low,
                 is_tiny ? request_of(c) : std::nullopt,
                 "Another process may hold most of the GPU, so that even a small request fails.",
                 {},
                 {look}};
}

}  // namespace

Cause other_process() {
  return {.id = "other-process",
          .title = "another process on the device",
          .meaning =
              "A TPU belongs to one process at a time. A GPU can be shared, and then each process "
              "has only what the others leave. A notebook's kernel, a job that was stopped but not "
              "ended, or a rank that was given the same GPU is the usual holder.",
          .help = "Find the holder, and end it or choose another device.",
          .rule = other_process_rule};
}

}  // namespace hbmfit::causes
