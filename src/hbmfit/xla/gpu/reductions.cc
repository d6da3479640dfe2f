#include "hbmfit/xla/gpu/reductions.h"

#include <array>
#include <cmath>

#include "hbmfit/xla/machine.h"

namespace hbmfit::compiler {
namespace {

// A reduction's operand, with neighbouring dimensions joined if all are reduced or all are kept.
struct Grouped {
  Sizes lengths;
  Sizes reduced;  // their places
};

Grouped grouped(Dims dims, Dims axes) {
  Grouped groups;
  for (const std::int64_t d : longer_than_one(dims)) {
    const bool is_reduced = has(axes, d);
    if (groups.lengths.empty() ||
        is_reduced != has(groups.reduced, std::ssize(groups.lengths) - 1)) {
      if (is_reduced) groups.reduced.push_back(std::ssize(groups.lengths));
      groups.lengths.push_back(1);
    }
    groups.lengths.back() *= dims[d];
  }
  return groups;
}

bool is_of_rows(const Grouped& groups) {
  return has(groups.reduced, std::ssize(groups.lengths) - 1);
}

bool is_tiled(const Grouped& groups) {
  const Sizes& lengths = groups.lengths;
  if (lengths.size() > 3 || groups.reduced.empty() || lengths.back() == 0) return false;
  const std::int64_t width = lengths.back();
  if (is_of_rows(groups)) return width >= warp || warp % width == 0;
  const std::int64_t least_warps = width >= warp ? 1 : width >= 8 ? 2 : width >= 3 ? 4 : 8;
  return lengths[lengths.size() - 2] >= least_warps * warp;
}

// `reduce`, after a first stage that leaves `left` of the group `axis`.
Id in_two(Builder& out, const Node& reduce, Grouped groups, std::int64_t axis, std::int64_t left) {
  const auto stage = [&](Id operand, Dims axes, Dims dims) {
    Node node = reduce;
    node.dims = out.arena().dims(dims);
    node.operands = out.arena().ids(std::array{operand, reduce.operands[1]});
    node.axes = out.arena().dims(axes);
    node.text = {};
    return node;
  };
  const Id whole = out.reshape(reduce.operands[0], groups.lengths);
  groups.lengths[axis] = left;
  const Node first = stage(whole, Sizes{axis}, groups.lengths);
  const Id partial = left == 1 ? add_in_stages(out, first) : out.add(first);
  return add_in_stages(out, stage(partial, groups.reduced, reduce.dims));
}

}  // namespace

bool is_tiled_reduction(const Graph& graph, const Node& reduce) {
  return is_tiled(grouped(graph[reduce.operands[0]].dims, reduce.axes));
}

Id add_in_stages(Builder& out, const Node& reduce) {
  // The most that one block of threads reduces.
  constexpr std::int64_t longest_batch = 8;
  constexpr std::int64_t longest_of_rows = 16384;
  constexpr std::int64_t longest_of_columns = 4096;
  const Grouped groups = grouped(out[reduce.operands[0]].dims, reduce.axes);
  if (groups.reduced.empty()) return out.add(reduce);
  const auto length_of = [&](std::int64_t axis) { return groups.lengths[axis]; };
  if (!is_tiled(groups)) {
    const std::int64_t longest = std::ranges::max(groups.reduced, {}, length_of);
    return groups.reduced.size() > 1 && length_of(longest) > longest_batch
               ? in_two(out, reduce, groups, longest, 1)
               : out.add(reduce);
  }

  const std::int64_t last = groups.reduced.back();
  if (groups.reduced.size() > 1 && length_of(groups.reduced[0]) > longest_batch)
    return in_two(out, reduce, groups, last, 1);
  if (length_of(last) <= (is_of_rows(groups) ? longest_of_rows : longest_of_columns))
    return out.add(reduce);
  return in_two(out, reduce, groups, last,
                static_cast<std::int64_t>(std::sqrt(static_cast<double>(length_of(last)))));
}

}  // namespace hbmfit::compiler
