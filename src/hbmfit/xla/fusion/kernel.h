#pragma once

#include <bitset>

#include "hbmfit/ir/graph.h"
#include "hbmfit/xla/machine.h"

// XLA's model of what a kernel costs, by which it chooses fusions.
namespace hbmfit::compiler {

// With so many elements for each result, a reduction shares a kernel with no other such.
inline constexpr std::int64_t real_reduction = 16;

inline constexpr std::int64_t longest_row = 16384;  // that a block of threads can hold

// Operations that go element by element share one read of an array. Any other operation starts a
// path of its own, and the array is read once on each. These two paths have names; all others are
// numbers that mean nothing.
inline constexpr std::uint64_t path_of_result = 0;
inline constexpr std::uint64_t unshared_path = 1;  // stands for all that reach only one array

// One way in which a kernel reads an array.
struct Read {
  Id value = no_id;
  float times = 1;   // that each element is read
  double bytes = 0;  // of the array
  std::uint64_t path = path_of_result;
  float copies = 1;         // of the code that reads it
  Id slice = no_id;         // the one slice that it is read through, if that is so
  std::int16_t bits = 0;    // of an element
  bool is_in_order = true;  // nothing but reshapes lie between it and the result
};

// Operations of one kind that a kernel's results come straight from. It can be built around such an
// operation if there is just one, and nothing else uses that.
struct Candidates {
  int count = 0;
  bool is_used_otherwise = false;
  bool has_one() const { return count == 1 && !is_used_otherwise; }
};

// An operation, with the producers that it has taken in.
struct Kernel {
  absl::InlinedVector<Read, 3> reads;  // not of scalars
  std::bitset<256> scalars{};          // which it reads, by their numbers modulo 256
  double scalar_bytes = 0;             // read from those, over all its threads
  double written = 0;
  double flops = 0;
  double flops_once = 0;        // if no element were computed twice
  std::int64_t row = 0;         // the longest that it reduces along one dimension
  double size = 1;              // in instructions, counting each as often as it is emitted
  Candidates turns{}, joins{};  // transposes that can go through tiles, and short concatenations
  std::uint64_t turn = 0;       // tells the last of those transposes from others
  Id reduction = no_id;         // the tiled reduction that it is built around, if any
  bool has_transpose = false;
  // One changes the last dimension. Unless the kernel is built around it, its loads then waste most
  // of each cache line.
  bool has_turn = false;
  bool has_real_reduction = false;
  bool is_unary = false;  // a chain of operations on one element each
  bool is_lone = true;    // it has taken in nothing, not even a reshape or a constant
  bool has_product = false;
  bool holds_rows = false;    // it has a Diamond, so Triton emits it
  bool is_for_triton = true;  // Triton has all its operations
};

// Which transpose it is built around, or 0.
inline std::uint64_t turn_of(const Kernel& kernel) {
  return kernel.turns.has_one() && kernel.reduction == no_id ? kernel.turn : 0;
}

Id through_reshapes(const Graph& graph, Id id);
// A path that no other number gives.
std::uint64_t path_through(std::uint64_t number);

Kernel lone_kernel(const Graph& graph, Id id, const Machine& machine);
// Makes `both` the kernel `second` with `first` inside, which computes the value `producer`. XLA
// clones a producer into each consumer, and prices the clones apart even where they later meet in
// one kernel. `clone` numbers this one; with 0, like reads are counted once.
void merge_kernels(const Kernel& first, Id producer, const Kernel& second, std::uint64_t clone,
                   Kernel& both);
// The arrays and scalars that it takes.
std::size_t operand_count(const Kernel& kernel);
// In the bytes that memory could deliver meanwhile.
double time_of(const Kernel& kernel, const KernelCosts& costs);
// The bytes that it reads and writes.
double traffic_of(const Kernel& kernel);

}  // namespace hbmfit::compiler
