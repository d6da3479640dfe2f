#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "hbmfit/diagnose/cause.h"

namespace hbmfit::causes {
namespace {

std::string how_to_shrink(const Case& c, std::optional<Bytes> need) {
  const auto room = c.profile.capacity;
  const auto parts = need && room ? std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(
                                        ceil_divide(need->count, room->count), 2)))
                                  : 2;
  if (c.failure.symptom == Symptom::smem) {
    return "SMEM holds a kernel's scalar operands, such as page tables and block masks. Shorten "
           "the sequence, batch fewer requests, or use larger pages or blocks, so that these "
           "tables shrink.";
  }
  if (c.evidence.framework == Framework::iree) {
    return "IREE chose this dispatch's tiles, so it is a compiler bug. Try the latest release and "
           "your exact target; else report the dispatch, from "
           "`--iree-hal-dump-executable-sources-to=DIR`.";
  }
  if (c.failure.symptom == Symptom::shared_memory) {
    return fmt::format(
        "Give the blocks 1/{} of the elements, or lower `num_stages`. If XLA made the kernel, try "
        "`XLA_FLAGS=--xla_gpu_enable_triton_gemm=false`.",
        parts);
  }
  return fmt::format(
      "Give the kernel's blocks (its `BlockSpec`s, or attention's block sizes) 1/{} of the "
      "elements. If the kernel is XLA's own, try a newer libtpu.",
      parts);
}

std::optional<std::string> how_to_raise(const Case& c, std::optional<Bytes> need) {
  if (!need) return std::nullopt;
  if (c.failure.symptom == Symptom::stack) {
    return fmt::format(
        "`--iree-llvmcpu-stack-allocation-limit={}`, if the threads that run it have so much "
        "stack.",
        std::bit_ceil(static_cast<std::uint64_t>(need->count)));
  }
  const Bytes most = c.hardware.device != nullptr
                         ? c.hardware.device->vmem
                         : std::ranges::max(catalogue(), {}, &Device::vmem).vmem;
  if (c.failure.symptom != Symptom::scoped_vmem || *need >= most) return std::nullopt;
  const std::int64_t kibibytes = (need->count / mib(1).count + 1) * 1024;
  return fmt::format(
      "`LIBTPU_INIT_ARGS=--xla_tpu_scoped_vmem_limit_kib={}`, or a Pallas kernel's "
      "`vmem_limit_bytes`{}.",
      kibibytes,
      c.hardware.device != nullptr ? ""
                                   : ", if the chip has that much VMEM (`hbmfit list hardware`)");
}

// Named when VMEM, SMEM, shared memory or a stack ran out.
std::optional<Finding> kernel_scratch_rule(const Case& c) {
  if (c.failure.kind != FailureKind::kernel_scratch) return std::nullopt;
  const auto need = stated(c.failure, Quantity::used) ? stated(c.failure, Quantity::used)
                                                      : stated(c.failure, Quantity::requested);
  const std::string kernel = stated(c.failure, Detail::operation);
  Finding finding{Confidence::high, need,
                  fmt::format("{} holds more at once than fits on the chip. The device's main "
                              "memory is not short, so freeing it or adding devices will not help.",
                              kernel.empty() ? "One kernel" : "The kernel " + kernel)};
  const auto& buffers = c.failure.buffers;
  const bool spills = !buffers.empty() && buffers.front().name == "register spills";
  if (spills)
    finding.evidence.push_back(
        fmt::format("{} of it is registers that the compiler spilled, in one very large fusion.",
                    to_string(buffers.front().size.bytes)));
  if (!spills && !c.profile.buffers.empty() && c.profile.buffers.front().shape)
    finding.evidence.push_back(arithmetic_of(c.profile.buffers.front()));

  if (spills) {
    finding.offers = {offer(Action::split_graph)};
  } else {
    finding.offers = {offer(Action::smaller_blocks, how_to_shrink(c, need))};
  }
  if (const auto how = how_to_raise(c, need))
    finding.offers.push_back(offer(Action::raise_scratch_limit, *how));
  return finding;
}

}  // namespace

Cause kernel_scratch() {
  return {
      .id = "kernel-scratch",
      .title = "one kernel's on-chip memory",
      .meaning =
          "A kernel works in a small, fast memory: VMEM and SMEM on a TPU, shared memory on a GPU, "
          "the stack on a CPU. It has kilobytes or megabytes, and has nothing to do with the "
          "device's main memory, so freeing that, or sharding the weights, changes nothing.",
      .help =
          "Use smaller blocks or tiles, or raise the kernel's limit where the chip has more. If "
          "the compiler made the kernel, it is a compiler bug.",
      .rule = kernel_scratch_rule};
}

}  // namespace hbmfit::causes
