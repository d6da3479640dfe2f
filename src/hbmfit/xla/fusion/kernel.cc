#include "hbmfit/xla/fusion/kernel.h"

#include <bit>
#include <utility>

#include "hbmfit/xla/gpu/reductions.h"

namespace hbmfit::compiler {
namespace {

constexpr double cache_line = 64;

constexpr double small_cache_size = 256e3;
constexpr double cache_speedup = 2.5;
constexpr double small_cache_speedup = 20;
constexpr double overlap = 0.95;  // of arithmetic with memory traffic

// For each element.
double cycles_of(const Node& node, const Machine& machine) {
  const KernelCosts& costs = *machine.costs;
  constexpr double other = 3;
  constexpr double of_threefry = 400;  // for both its results
  if (node.opcode == "bitcast-convert") return 0;
  if (node.op != Op::elementwise)
    return node.op == Op::convert || node.op == Op::reduce ? other : 0;
  if (node.opcode == "threefry") return of_threefry;
  // XLA has measured nothing in bf16, which a GPU by now keeps only for its own instructions.
  if (node.type.name == "bf16" && machine.backend == Backend::gpu) return other;
  std::string_view key = node.opcode;
  if (!is_floating(node.type)) {
    if (key != "divide") return other;
    key = node.type.name[0] == 'u' ? "unsigned divide" : "signed divide";
  }
  const auto found = costs.cycles.find(key);
  return found == costs.cycles.end() ? other : found->second;
}

// XLA guesses that a warp will run both sides of a seam that is not at a multiple of its size.
double cycles_to_join(const Graph& graph, const Node& concatenate) {
  const Dims first = graph[concatenate.operands[0]].dims;
  const auto seam = std::ranges::mismatch(first, concatenate.dims).in1;
  return seam != first.begin() && seam != first.end() && *seam % warp != 0 ? 400 : 6;
}

double count_of(const Node& node) {
  return std::max(static_cast<double>(elements(node.dims)), 1.0);
}

// A transpose with its dimensions of 1 dropped, and those that stay neighbours joined.
struct Runs {
  Sizes lengths;  // in the result's order
  Sizes strides;  // in the operand
};

Runs runs_of(const Node& transpose) {
  Runs runs;
  for (const std::int64_t d : longer_than_one(transpose.dims)) {
    std::int64_t stride = 1;
    for (std::size_t other = 0; other < transpose.axes.size(); ++other)
      stride *= transpose.axes[other] > transpose.axes[d] ? transpose.dims[other] : 1;
    if (runs.strides.empty() || runs.strides.back() != stride * transpose.dims[d]) {
      runs.lengths.push_back(1);
      runs.strides.push_back(0);
    }
    runs.lengths.back() *= transpose.dims[d];
    runs.strides.back() = stride;
  }
  return runs;
}

// Whether it pays to pass it through tiles of shared memory. The two dimensions that change places
// must fill them, and what lies within those must be no more than a word.
bool is_tiled(const Runs& runs, int bits) {
  const std::int64_t within = runs.strides.back() == 1 ? runs.lengths.back() : 1;
  const std::int64_t written = runs.lengths[runs.lengths.size() - (within > 1 ? 2 : 1)];
  const auto next = std::ranges::find(runs.strides, within);
  if (next == runs.strides.end()) return false;
  const std::int64_t read = runs.lengths[next - runs.strides.begin()];
  const std::int64_t shorter = std::min(read, written);
  if (within > 1) return within <= 64 / bits && within * bits * shorter >= 128;
  return shorter >= 16 || (shorter >= 8 && read * written >= 8192);
}

void note_transpose(const Node& node, Backend backend, Kernel& kernel) {
  const Runs runs = runs_of(node);
  kernel.has_transpose = runs.lengths.size() > 1;
  if (!kernel.has_transpose) return;
  const bool is_gpu = backend == Backend::gpu;
  kernel.has_turn =
      runs.strides.back() != 1 || (!is_gpu && runs.lengths.back() * node.type.bits <= 64);

  if (is_gpu ? !is_tiled(runs, std::max(node.type.bits, 8)) : !kernel.has_turn) return;
  kernel.turns.count = 1;
  kernel.turn = 1;
  for (std::size_t i = 0; i < runs.lengths.size(); ++i)
    kernel.turn = (kernel.turn * 31 + runs.lengths[i]) * 31 + runs.strides[i];
}

// How often an operation reads each element of an operand.
double times_read(const Graph& graph, const Node& node, std::size_t operand, double count) {
  if (operand > 0) return 1;
  const double share = count / count_of(graph[node.operands[operand]]);
  switch (node.op) {
    case Op::update:
    case Op::scatter:
      return operand == 0 ? 0 : 1;
    case Op::broadcast:
    case Op::slice:
    case Op::dynamic_slice:
    case Op::gather:
      return share;
    case Op::reduce_window:
      return share * static_cast<double>(std::min(node.detail->window_size, real_reduction));
    default:
      return 1;
  }
}

// Two reads on one path are one. `adds` is for those that stand for several paths.
void add_read(Kernel& kernel, const Read& read, bool adds) {
  for (Read& other : kernel.reads) {
    if (other.value != read.value || other.path != read.path) continue;
    other.times = adds ? other.times + read.times : std::max(other.times, read.times);
    other.copies = adds ? other.copies + read.copies : std::max(other.copies, read.copies);
    other.is_in_order = other.is_in_order && read.is_in_order;
    if (other.slice != read.slice) other.slice = no_id;
    return;
  }
  kernel.reads.push_back(read);
}

// Triton keeps a tile in registers, so it reads and computes each element once.
void read_by_tiles(Kernel& kernel) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < kernel.reads.size(); ++i) {
    const Read read = kernel.reads[i];
    const auto earlier = std::span(kernel.reads).first(count);
    const auto same = std::ranges::find(earlier, read.value, &Read::value);
    Read& kept = same != earlier.end() ? *same : kernel.reads[count++];
    const float before = same != earlier.end() ? kept.times : 0;
    kept = {.value = read.value,
            .times = std::min(before + read.times, 1.0F),
            .bytes = read.bytes,
            .path = unshared_path,
            .bits = read.bits,
            .is_in_order = false};
  }
  kernel.reads.resize(count);
  kernel.scalar_bytes = 0;
  // Each row is padded to a power of two.
  const auto row = static_cast<std::uint64_t>(std::max<std::int64_t>(kernel.row, 1));
  kernel.flops =
      kernel.flops_once * static_cast<double>(std::bit_ceil(row)) / static_cast<double>(row);
}

Candidates joined(Candidates outer, Candidates inner, bool is_straight, bool is_all_straight) {
  if (!is_straight || inner.count == 0) return outer;
  return {std::min(outer.count + inner.count, 2), inner.is_used_otherwise || !is_all_straight};
}

double written(const Graph& graph, Id root) {
  const Node& node = graph[root];
  if (node.op == Op::update) return bytes_of(graph[node.operands[1]]);
  if (node.op == Op::scatter) return bytes_of(graph[node.operands.back()]);
  double bytes = 0;
  for (Id i = 0; i < result_count(node); ++i) bytes += bytes_of(graph[result_of(graph, root, i)]);
  return bytes;
}

}  // namespace

Id through_reshapes(const Graph& graph, Id id) {
  while (graph[id].op == Op::reshape) id = graph[id].operands[0];
  return id;
}

std::uint64_t path_through(std::uint64_t number) { return (number + 1) * 0x9E3779B97F4A7C15; }

Kernel lone_kernel(const Graph& graph, Id id, const Machine& machine) {
  const Backend backend = machine.backend;
  constexpr std::size_t short_concatenation = 4;
  const Node& node = graph[id];
  const bool keeps_order = node.op == Op::elementwise || node.op == Op::convert;
  const double count =
      count_of(graph[node.op == Op::reduce ? node.operands[0] : result_of(graph, id, 0)]);
  Kernel kernel{
      .reads = {},
      .written = written(graph, id),
      .flops = cycles_of(node, machine) * count,
      .has_real_reduction = node.op == Op::reduce && count >= real_reduction * count_of(node),
      .is_unary = keeps_order && node.operands.size() == 1,
      .has_product = node.op == Op::dot || node.op == Op::convolution,
      .is_for_triton = has_trait(node.op, trait::in_triton)};
  kernel.flops_once = kernel.flops;
  if (node.op == Op::reduce && node.axes.size() == 1) {
    const Dims dims = graph[node.operands[0]].dims;
    kernel.is_for_triton =
        elements(dims.subspan(node.axes[0] + 1)) == 1 && dims[node.axes[0]] <= longest_row;
    kernel.row = dims[node.axes[0]];
  }
  if (node.op == Op::transpose) note_transpose(node, backend, kernel);
  if (backend == Backend::gpu) {
    if (node.op == Op::reduce && is_tiled_reduction(graph, node)) kernel.reduction = id;
    if (node.op == Op::concatenate) {
      kernel.flops = cycles_to_join(graph, node) * count;
      kernel.joins.count = node.operands.size() <= short_concatenation ? 1 : 2;
    }
  }
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    const Id value = through_reshapes(graph, node.operands[i]);
    const Node& array = graph[value];
    const bool is_reshaped = value != node.operands[i];
    const double times = times_read(graph, node, i, count);
    kernel.is_lone = kernel.is_lone && !is_reshaped && array.op != Op::constant;
    if (elements(array.dims) <= 1) {
      if (backend == Backend::gpu) kernel.scalar_bytes += times * bytes_of(array);
      continue;
    }
    Read read{.value = value,
              .times = static_cast<float>(times),
              .bytes = bytes_of(array),
              .slice = node.op == Op::slice && !is_reshaped ? id : no_id,
              .bits = static_cast<std::int16_t>(array.type.bits),
              .is_in_order = keeps_order};
    if (backend == Backend::tpu) {
      if (!keeps_order) read.path = path_through(id) + (node.op == Op::concatenate ? i : 0);
    } else if (!keeps_order || is_reshaped) {
      read.path = unshared_path;
    }
    add_read(kernel, read, read.path == unshared_path && !keeps_order);
  }
  return kernel;
}

void merge_kernels(const Kernel& first, Id producer, const Kernel& second, std::uint64_t clone,
                   Kernel& both) {
  both.reads.clear();
  for (const Read& outer : second.reads) {
    if (outer.value != producer) both.reads.push_back(outer);
  }
  const std::uint64_t fresh = path_through(~clone);
  const bool shares_path = std::ranges::count(first.reads, path_of_result, &Read::path) > 1;
  Read all{.times = 0, .copies = 0};
  bool is_straight = false;
  for (const Read& outer : second.reads) {
    if (outer.value != producer) continue;
    all.times += outer.times;
    all.copies += outer.copies;
    all.is_in_order = all.is_in_order && outer.is_in_order;
    is_straight = is_straight || outer.is_in_order;
  }
  const auto through = [](Read inner, const Read& outer, std::uint64_t path) {
    inner.times *= outer.times;
    inner.copies *= outer.copies;
    inner.path = path;
    inner.is_in_order = inner.is_in_order && outer.is_in_order;
    return inner;
  };
  for (const Read& inner : first.reads) {
    if (inner.path != path_of_result && clone != 0) {
      const std::uint64_t path = inner.path == unshared_path ? inner.path : inner.path + fresh;
      add_read(both, through(inner, all, path), true);
      continue;
    }
    for (const Read& outer : second.reads) {
      if (outer.value != producer) continue;
      const std::uint64_t path =
          outer.path == unshared_path && shares_path ? fresh : inner.path + outer.path;
      add_read(both, through(inner, outer, path), path == unshared_path);
    }
  }
  both.scalars = first.scalars | second.scalars;
  both.scalar_bytes = second.scalar_bytes + first.scalar_bytes * all.times;
  both.written = second.written;
  both.flops = second.flops + first.flops * all.times;
  both.size = second.size + first.size * all.copies;
  both.turns = joined(second.turns, first.turns, is_straight, all.is_in_order);
  both.joins = joined(second.joins, first.joins, is_straight, all.is_in_order);
  both.turn = second.turns.count > 0 ? second.turn : first.turn;
  both.reduction = second.reduction != no_id ? second.reduction : first.reduction;
  both.has_transpose = first.has_transpose || second.has_transpose;
  both.has_turn = first.has_turn || second.has_turn;
  both.has_real_reduction = first.has_real_reduction || second.has_real_reduction;
  both.is_unary = first.is_unary && second.is_unary;
  both.is_lone = false;
  both.has_product = first.has_product || second.has_product;
  both.holds_rows = first.holds_rows || second.holds_rows;
  both.is_for_triton = first.is_for_triton && second.is_for_triton;
  both.flops_once = second.flops_once + first.flops_once * std::min(all.times, 1.0F);
  both.row = std::max(first.row, second.row);
  if (both.holds_rows) read_by_tiles(both);
}

std::size_t operand_count(const Kernel& kernel) {
  FewIds values;
  for (const Read& read : kernel.reads) values.push_back(read.value);
  std::ranges::sort(values);
  return kernel.scalars.count() + (std::ranges::unique(values).begin() - values.begin());
}

double time_of(const Kernel& kernel, const KernelCosts& costs) {
  const bool is_strided = kernel.has_turn && turn_of(kernel) == 0 && !kernel.holds_rows;
  double memory = kernel.written + kernel.scalar_bytes / small_cache_speedup;
  for (auto read = kernel.reads.begin(); read != kernel.reads.end(); ++read) {
    const auto is_same = [&](const Read& other) { return other.value == read->value; };
    // Each element comes from memory once, on whichever path, and after that from a cache.
    const double size = read->bytes;
    float before = 0;
    if (size < costs.cache_size) {
      for (auto other = kernel.reads.begin(); other != read; ++other)
        before += is_same(*other) ? other->times : 0;
    }
    const double waste = is_strided ? cache_line * 8 / std::max<int>(read->bits, 8) : 1;
    const double fresh = size * std::clamp(1 - before, 0.0F, read->times);
    const double again = size * read->times - fresh;
    memory += fresh * waste + again * (size < small_cache_size   ? 1 / small_cache_speedup
                                       : size < costs.cache_size ? 1 / cache_speedup
                                                                 : waste);
  }
  const double arithmetic = kernel.flops / costs.flops_per_byte;
  return memory + arithmetic - overlap * std::min(memory, arithmetic);
}

double traffic_of(const Kernel& kernel) {
  double bytes = kernel.written;
  for (const Read& read : kernel.reads) bytes += read.bytes * std::min(read.times, 1.0F);
  return bytes;
}

}  // namespace hbmfit::compiler
