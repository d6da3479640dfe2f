#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"
#include "hbmfit/evidence/watch.h"

namespace hbmfit::causes {
namespace {

std::vector<std::string> kills_seen(const Case& c) {
  if (!c.evidence.watch || c.evidence.watch->machine.kills <= 0) return {};
  const auto& cgroup = c.evidence.watch->machine.cgroup;
  return {
      fmt::format("The kernel's count of kills for lack of memory rose while the job ran{}.",
                  cgroup ? ", in a cgroup that is limited to " + to_string(cgroup->limit) : "")};
}

// Named when the host's RAM ran out, or the job runs on the CPU.
std::optional<Finding> host_memory_rule(const Case& c) {
  const bool on_cpu =
      c.failure.kind == FailureKind::allocation && c.hardware.backend == Backend::cpu;
  if ((c.failure.kind != FailureKind::host && !on_cpu) || c.failure.size_overflowed)
    return std::nullopt;
  const Offer more = offer(Action::more_host_memory,
                           "Raise the job's limit (`--mem` in Slurm, `resources.limits.memory` in "
                           "Kubernetes), or use a larger machine.");
  const Offer less = offer(Action::reduce_host_use,
                           "Load the model once for each host, or shard by shard; use fewer loader "
                           "workers and a smaller shuffle buffer; stream the data.");
  const auto request = request_of(c);
  switch (c.failure.symptom) {
    case Symptom::host_offload:
      return Finding{
          Confidence::high,
          stated(c.failure, Quantity::used),
          "What the program offloads does not fit in the host memory set aside for each device.",
          {},
          {offer(Action::reduce_host_use,
                 "Offload fewer kinds of activations, and recompute the others."),
           offer(Action::smaller_batch)}};
    case Symptom::pinned_host:
      return Finding{Confidence::high,
                     request,
                     "The driver could not pin more host RAM for copies to and from the GPU. The "
                     "GPU's own memory is not what ran out.",
                     {},
                     {offer(Action::more_host_memory,
                            "Raise the container's or the job's limits on RAM and locked memory "
                            "(`ulimit -l`). Under WSL, pinned memory is scarce."),
                      less}};
    case Symptom::shared_host:
      return Finding{
          Confidence::high,
          std::nullopt,
          "The data loader's workers pass batches through `/dev/shm`, which is full.",
          {},
          {offer(Action::more_host_memory, "`docker run --shm-size=8g`, or `--ipc=host`."),
           offer(Action::reduce_host_use, "Lower `num_workers` or `prefetch_factor`.")}};
    case Symptom::killed:
      return Finding{Confidence::medium,
                     std::nullopt,
                     "A process that is killed from outside has most often run out of host "
                     "RAM, though a time limit or a person can do the same.",
                     {},
                     {less, more}};
    case Symptom::killed_for_memory:
      return Finding{
          Confidence::high,
          stated(c.failure, Quantity::used),
          "The job used more host RAM than it may. The accelerator's memory is not what ran out.",
          kills_seen(c),
          {less, more}};
    default:
      break;
  }
  Finding finding{
      Confidence::high,
      request,
      on_cpu ? "The job runs on the CPU, so its arrays are in host RAM, and that ran out."
             : "The host could not supply more RAM. The accelerator's memory is not what ran out.",
      {},
      {less, more}};
  if (request > gib(4))
    finding.offers = {offer(Action::check_shape), offer(Action::split_array), more};
  if (!c.profile.buffers.empty() && c.profile.buffers.front().shape)
    finding.evidence.push_back(arithmetic_of(c.profile.buffers.front()));
  return finding;
}

}  // namespace

Cause host_memory() {
  return {.id = "host-memory",
          .title = "the host's RAM",
          .meaning =
              "The machine's own RAM ran out, or the job's share of it, not the accelerator's. The "
              "kernel or the scheduler then kills the process, with no traceback. Loading a whole "
              "checkpoint in each process, data loaders, offloading and compiling a very large "
              "program are the usual reasons.",
          .help =
              "Hold less on the host, or ask for more. Settings for the accelerator's memory "
              "change nothing.",
          .rule = host_memory_rule};
}

}  // namespace hbmfit::causes
