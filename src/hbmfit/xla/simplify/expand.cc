#include <array>

#include "hbmfit/base/text.h"
#include "hbmfit/ir/attributes.h"
#include "hbmfit/xla/gpu/assign_layouts.h"
#include "hbmfit/xla/passes.h"
#include "hbmfit/xla/simplify/algebra.h"
#include "hbmfit/xla/simplify/simplify.h"

namespace hbmfit::compiler {
namespace {

constexpr ElementType index_type{"s32", 32};

double real(std::int64_t count) { return static_cast<double>(count); }

// One operand of a product.
struct Side {
  Id value = no_id;
  Sizes batch;
  Sizes free;
  Sizes contracting;
};

struct Matrix {
  Id value;
  std::int64_t summed;  // its dimension
};

bool is_fp8(ElementType type) { return type.name == "f8e4m3fn" || type.name == "f8e5m2"; }

// Whether a GPU's library multiplies these two types, of fewer than 16 bits, as they are.
bool takes_narrow(ElementType lhs, ElementType rhs, ElementType result) {
  if (is_fp8(lhs) && is_fp8(rhs)) return lhs.name != "f8e5m2" || rhs.name != "f8e5m2";
  return lhs.name == "s8" && rhs.name == "s8" && (result.name == "s32" || result.name == "f32");
}

// What XLA pads the rows and columns of a matrix to a multiple of, for a GPU's tensor cores.
std::int64_t multiple_for(ElementType operand, ElementType result) {
  if (is_fp8(operand)) return 16;
  if (operand.name == "s8" && result.name == "s32") return 4;
  return operand.bits == 16 && is_floating(operand) ? 8 : 1;
}

class Expander : public Simplifier {
 public:
  Expander(const Graph& graph, const Machine& machine)
      : Simplifier(graph, machine.backend == Backend::tpu),
        backend_(machine.backend),
        decomposes_(machine.backend != Backend::gpu || machine.is_before_0_12) {}

 private:
  void rewrite(Id old) override {
    const Node& node = in[old];
    if (node.op == Op::dot) {
      now[old] = product(node, now[node.operands[0]], now[node.operands[1]]);
    } else if (node.op == Op::ragged_dot) {
      now[old] = ragged_product(old);
    } else if (node.op == Op::convolution) {
      const Dims filter = in[node.operands[1]].dims;
      now[old] = with_flops(node, operands_of(old),
                            2 * real(elements(node.dims)) * real(elements(filter)) /
                                real(std::max<std::int64_t>(filter[node.detail->filter[0]], 1)));
    } else if (node.op == Op::transpose && backend_ == Backend::tpu) {
      // A TPU's kernels read their operands in any order, so it is only a matter of layouts.
      now[old] = out.add(Op::reshape, node.type, node.dims, {now[node.operands[0]]});
    } else if (node.op == Op::pad && backend_ == Backend::gpu && adds_nothing(node)) {
      now[old] = now[node.operands[0]];
    } else if (node.op == Op::scatter && backend_ == Backend::gpu && has_one_slice(node)) {
      now[old] = update(node, operands_of(old));
    } else if ((node.op == Op::gather || node.op == Op::scatter) && backend_ == Backend::gpu &&
               !node.detail->index_batch.empty()) {
      const std::span<Id> operands = operands_of(old);
      Id& places = operands[node.op == Op::gather ? 1 : operands.size() / 2];
      places = with_batch_indices(places, *node.detail);
      bind(old, emit(old, operands));
    } else if (node.op == Op::elementwise && adds_sums(node)) {
      Node sum = out[now[node.operands[0]]];
      const Id parts = out.binary("add", sum.operands[0], out[now[node.operands[1]]].operands[0]);
      sum.operands = out.arena().ids({&parts, 1});
      now[old] = out.add(sum);
    } else if (node.op == Op::sort && node.detail->is_stable) {
      stable_sort(old);
    } else if (node.op == Op::top_k && node.results == 2 && backend_ == Backend::gpu &&
               picks_from_rows(old)) {
      top_k(old);
    } else {
      Simplifier::rewrite(old);
    }
  }

  std::optional<Id> simpler(const Node& node) override {
    const auto value = folded(out, node);
    return value || backend_ != Backend::gpu ? value : folded_for_gpu(out, node);
  }

  // Two sums over the same devices that are only added are sent as one.
  bool adds_sums(const Node& node) {
    if (node.operands.size() != 2 || node.opcode != "add") return false;
    const Node& a = out[now[node.operands[0]]];
    const Node& b = out[now[node.operands[1]]];
    if ((a.op != Op::all_reduce && a.op != Op::reduce_scatter) || a.op != b.op || a.across == 0 ||
        a.across != b.across || !same(a.axes, b.axes) || !same(a.dims, b.dims))
      return false;
    if (!users_) users_ = users_of(in);
    return std::ranges::all_of(node.operands, [&](Id id) { return (*users_)[id].size() == 1; });
  }

  // As XLA's BatchedGatherScatterNormalizer: each index gains its place along every dimension of
  // the batch. For `take_along_axis`, that can be several times the size of the values.
  Id with_batch_indices(Id places, const Detail& lookup) {
    const ElementType type = out[places].type.bits < 32 ? index_type : out[places].type;
    Sizes dims(out[places].dims.begin(), out[places].dims.end());
    if (lookup.index_vector == std::ssize(dims)) dims.push_back(1);
    Sizes column = dims;
    column[lookup.index_vector] = 1;
    FewIds parts;
    for (const std::int64_t d : lookup.index_batch) {
      parts.push_back(dims[d] == 1 ? out.filled(type, column, 0)
                                   : out.add(Op::iota, type, column, {}, Sizes{d}));
    }
    parts.push_back(out.reshape(out.convert(places, type), dims));
    dims[lookup.index_vector] += std::ssize(lookup.index_batch);
    const Id all = out.add({.op = Op::concatenate,
                            .type = type,
                            .dims = out.arena().dims(dims),
                            .operands = out.arena().ids(parts),
                            .axes = out.arena().dims(Sizes{lookup.index_vector})});
    return out.reshape(all, Sizes{elements(column), dims[lookup.index_vector]});
  }

  bool adds_nothing(const Node& pad) const {
    return same(in[pad.operands[0]].dims, pad.dims) && !contains(pad.text, "-");
  }

  bool has_one_slice(const Node& scatter) const {
    if (scatter.results > 0) return false;
    const Dims slices = in[scatter.operands[2]].dims;
    return elements(picked(slices, scatter.detail->window)) == elements(slices);
  }

  // What `x.at[i].set(y)` is lowered to, and `add` and the like.
  Id update(const Node& scatter, Ids operands) {
    const Detail& detail = *scatter.detail;
    Sizes dims(scatter.dims.size(), 1);
    std::size_t next = 0;
    for (const std::int64_t d :
         indices(dims.size(), joined(detail.collapsed, detail.operand_batch)))
      dims[d] = out[operands[2]].dims[detail.window[next++]];
    Id slice = out.reshape(operands[2], dims);
    if (scatter.opcode != "parameter") {
      slice = out.binary(
          "add", slice, out.add(Op::dynamic_slice, scatter.type, dims, {operands[0], operands[1]}));
    }
    const Node node{.op = Op::update,
                    .type = scatter.type,
                    .dims = scatter.dims,
                    .operands = out.arena().ids(std::array{operands[0], slice, operands[1]})};
    const auto value = simpler(node);
    return value ? *value : out.add(node);
  }

  Id with_flops(Node node, Ids operands, double flops) {
    Detail detail = node.detail != nullptr ? *node.detail : Detail{};
    detail.flops = flops;
    node.detail = out.arena().one(detail);
    node.operands = out.arena().ids(operands);
    return out.add(node);
  }

  Side side_of(Id value, Dims batch, Dims contracting) const {
    return {value,
            {batch.begin(), batch.end()},
            indices(out[value].dims.size(), joined(batch, contracting)),
            {contracting.begin(), contracting.end()}};
  }

  std::int64_t length(const Side& side, Dims places) {
    return elements(picked(out[side.value].dims, places));
  }

  // With its batch first, and one other dimension beside the one that is summed over.
  static bool is_canonical(const Side& side) {
    return side.contracting.size() == 1 && side.free.size() <= 1 &&
           side.batch == indices(side.batch.size());
  }

  Sizes batch_of(const Side& side) { return picked(out[side.value].dims, side.batch); }

  // The library takes a matrix or its transpose alike, but XLA only sees a transpose that no
  // reshape follows.
  Matrix matrix(const Side& side, bool sums_last, std::int64_t multiple) {
    const Sizes batch = batch_of(side);
    const Sizes& rows = sums_last ? side.free : side.contracting;
    const Sizes& columns = sums_last ? side.contracting : side.free;
    Id value = out.reshape(out.transpose(side.value, joined(side.batch, rows, columns)),
                           joined(batch, Sizes{length(side, rows), length(side, columns)}));
    const std::int64_t summed_at = std::ssize(batch) + (sums_last ? 1 : 0);
    std::int64_t summed = summed_at;
    const Node node = out[value];
    const bool is_folded = node.op == Op::transpose && is_matrix_layout(node.axes);
    if (is_folded) {
      value = node.operands[0];
      summed = node.axes[summed];
    }
    if (elements(batch) == 1) {
      const std::int64_t other = 2 * std::ssize(batch) + 1 - summed_at;
      const bool is_last = is_folded ? node.axes[summed_at] > node.axes[other] : sums_last;
      const std::int64_t k = length(side, side.contracting);
      const std::int64_t n = length(side, side.free);
      value = out.reshape(value, is_last ? Sizes{n, k} : Sizes{k, n});
      summed = is_last ? 1 : 0;
    }
    const Sizes dims = padded(out[value].dims, multiple);
    return {same(dims, out[value].dims) ? value : out.add(Op::pad, node.type, dims, {value}),
            summed};
  }

  static Sizes padded(Dims dims, std::int64_t multiple) {
    Sizes rounded(dims.begin(), dims.end());
    for (std::size_t d = dims.size() - 2; d < dims.size(); ++d)
      rounded[d] = dims[d] == 1 ? 1 : round_up(dims[d], multiple);
    return rounded;
  }

  // With nothing to sum over, or no matrix on either side. On a GPU, also with a vector on one side
  // and on the other a small matrix, as when one token attends to a cache, or one that Triton
  // cannot take.
  bool is_left_to_fusion(const Node& node, std::int64_t rows, std::int64_t summed,
                         std::int64_t columns) const {
    constexpr double small = 1e7;  // elements of the two, in each batch
    if (summed == 1 || rows * columns == 1) return true;
    return backend_ == Backend::gpu && std::min(rows, columns) == 1 &&
           (real(rows + columns) * real(summed) < small || node.type.bits > 32 ||
            asks_for_precision(node));
  }

  Id elementwise_product(const Node& node, const Side& lhs, const Side& rhs) {
    const Dims left = out[lhs.value].dims;
    const Sizes kept = joined(picked(left, lhs.batch), picked(left, lhs.free),
                              picked(out[rhs.value].dims, rhs.free));
    const Sizes dims = joined(kept, picked(left, lhs.contracting));
    const auto spread = [&](const Side& side, std::size_t first_free) {
      Sizes axes(out[side.value].dims.size());
      for (std::int64_t i = 0; i < std::ssize(side.batch); ++i) axes[side.batch[i]] = i;
      for (std::int64_t i = 0; i < std::ssize(side.free); ++i)
        axes[side.free[i]] = static_cast<std::int64_t>(first_free) + i;
      for (std::int64_t i = 0; i < std::ssize(side.contracting); ++i)
        axes[side.contracting[i]] = std::ssize(kept) + i;
      return out.broadcast(out.convert(side.value, node.type), dims, axes);
    };
    const Id first = spread(lhs, lhs.batch.size());
    Id value = out.binary("multiply", first, spread(rhs, lhs.batch.size() + lhs.free.size()));
    if (elements(dims) > elements(kept)) {
      value = out.add(Op::reduce, node.type, kept, {value, out.constant(node.type, 0)},
                      indices(dims.size(), indices(kept.size())));
    }
    return out.reshape(value, node.dims);
  }

  // A copy for each group, with zeros in the rows of the others. Since all such copies read the
  // groups' sizes, those of one shape may be made by one kernel, and are then live together.
  Id masked(Id value, Id sizes, std::int64_t groups) {
    const Sizes dims = joined(Sizes{groups}, out[value].dims);
    const Id spread = out.broadcast(value, dims, indices(dims.size(), Sizes{0}));
    const Id bounds = out.add({.type = index_type,
                               .dims = out.arena().dims(Sizes{groups}),
                               .operands = out.arena().ids({&sizes, 1}),
                               .opcode = "reduce-window",  // their running sum, which is not fused
                               .detail = out.arena().one(Detail{})});
    return out.binary("select", spread, out.broadcast(bounds, dims, Sizes{0}));
  }

  // As XLA's RaggedDotRewriter, which off a TPU makes it a dense product of masked operands.
  Id ragged_product(Id old) {
    Node node = in[old];
    const Detail& ragged = *node.detail;
    const Ids operands = operands_of(old);
    if (backend_ == Backend::tpu) {
      return with_flops(node, operands,
                        2 * real(elements(out[operands[0]].dims)) * real(node.dims.back()));
    }
    const bool is_per_group = has_result_per_group(ragged);
    if (!is_per_group && ragged.rhs_group.empty()) return product(node, operands[0], operands[1]);
    // The places of dimensions in a masked copy, after `first`.
    const auto moved = [&](Dims first, Dims places) {
      Sizes all(first.begin(), first.end());
      for (const std::int64_t place : places) all.push_back(place + 1);
      return out.arena().dims(all);
    };
    const Sizes group = {0};
    Detail dense;
    node.detail = &dense;
    if (is_per_group) {
      dense = {.lhs_batch = moved(group, ragged.lhs_batch),
               .rhs_batch = moved(group, ragged.rhs_batch),
               .lhs_contracting = moved({}, ragged.lhs_contracting),
               .rhs_contracting = moved({}, ragged.rhs_contracting)};
      const Id lhs = masked(operands[0], operands[2], node.dims[0]);
      return product(node, lhs, masked(operands[1], operands[2], node.dims[0]));
    }
    dense = {.lhs_batch = moved({}, ragged.lhs_batch),
             .rhs_batch = ragged.rhs_batch,
             .lhs_contracting = moved(group, ragged.lhs_contracting),
             .rhs_contracting = out.arena().dims(joined(ragged.rhs_group, ragged.rhs_contracting))};
    return product(node,
                   masked(operands[0], operands[2], out[operands[1]].dims[ragged.rhs_group[0]]),
                   operands[1]);
  }

  // The type that both operands are converted to, if they are not multiplied as they are.
  std::optional<ElementType> operand_type(const Node& node, ElementType lhs,
                                          ElementType rhs) const {
    // jax.nn.dot_product_attention asks for this, and so narrows the scores' gradient.
    if (algorithm_of(node) == in_16_bits) return ElementType{"bf16", 16};
    if (backend_ == Backend::gpu && takes_narrow(lhs, rhs, node.type)) return std::nullopt;
    ElementType wider = lhs.bits < rhs.bits ? rhs : lhs;
    if ((wider.bits < 16 || !is_floating(wider)) && wider.bits < node.type.bits) wider = node.type;
    if (wider.bits < 16 && is_floating(wider)) wider = {"f16", 16};
    return lhs.bits == wider.bits && rhs.bits == wider.bits ? std::nullopt : std::optional(wider);
  }

  // As XLA's DotDimensionNormalizer, which makes one dimension of those of one kind. If they are
  // not side by side and in order, they are first moved to the end.
  void merge_dimensions(Side& side, Sizes Side::* kind) {
    const Sizes own = side.*kind;
    if (own.size() < 2) return;
    const Dims dims = out[side.value].dims;
    const Sizes longer = picked(own, longer_than_one(picked(dims, own)));
    const Sizes all = longer_than_one(dims);
    const Sizes others = indices(dims.size(), own);
    const bool is_together = !longer.empty() && !std::ranges::search(all, longer).empty();
    const auto before = is_together ? std::ranges::lower_bound(others, longer[0]) - others.begin()
                                    : std::ssize(others);
    const Dims major = Dims(others).first(before);
    const Dims minor = Dims(others).subspan(before);
    side.value = out.reshape(
        out.transpose(side.value, joined(major, own, minor)),
        joined(picked(dims, major), Sizes{elements(picked(dims, own))}, picked(dims, minor)));
    const Sizes order = joined(major, Sizes{own[0]}, minor);
    side.*kind = {own[0]};
    for (Sizes* places : {&side.batch, &side.free, &side.contracting})
      for (std::int64_t& d : *places) d = std::ranges::find(order, d) - order.begin();
  }

  // In the order of an operand that has them side by side, which then needs no transpose.
  static void sort_contracting(Side& lhs, Side& rhs) {
    const auto is_together = [](Dims places) {
      const auto [low, high] = std::ranges::minmax(places);
      return high - low + 1 == std::ssize(places);
    };
    if (lhs.contracting.size() < 2) return;
    const Sizes& key = is_together(lhs.contracting) ? lhs.contracting : rhs.contracting;
    if (!is_together(key) ||
        (is_together(rhs.contracting) && std::ranges::is_sorted(rhs.contracting)))
      return;
    Sizes order = indices(key.size());
    std::ranges::sort(order, {}, [&](std::int64_t i) { return key[i]; });
    for (Side* side : {&lhs, &rhs}) side->contracting = picked(side->contracting, order);
  }

  Id product(const Node& node, Id first, Id second) {
    const Detail& detail = *node.detail;
    Side lhs = side_of(first, detail.lhs_batch, detail.lhs_contracting);
    Side rhs = side_of(second, detail.rhs_batch, detail.rhs_contracting);
    if (is_left_to_fusion(node, length(lhs, lhs.free), length(lhs, lhs.contracting),
                          length(rhs, rhs.free)))
      return elementwise_product(node, lhs, rhs);
    const double flops = 2 * real(elements(node.dims)) * real(length(lhs, lhs.contracting));
    if (backend_ == Backend::tpu) return with_flops(node, std::array{first, second}, flops);

    if (const auto type = operand_type(node, out[first].type, out[second].type)) {
      for (Side* side : {&lhs, &rhs}) side->value = out.convert(side->value, *type);
    }
    const std::int64_t multiple =
        backend_ == Backend::gpu ? multiple_for(out[lhs.value].type, node.type) : 1;
    const Sizes batch = elements(batch_of(lhs)) == 1 ? Sizes() : batch_of(lhs);
    const Sizes dims = joined(batch, Sizes{length(lhs, lhs.free), length(rhs, rhs.free)});
    if (!decomposes_) {
      sort_contracting(lhs, rhs);
      for (Side* side : {&lhs, &rhs}) {
        merge_dimensions(*side, &Side::contracting);
        merge_dimensions(*side, &Side::free);
      }
    }
    // Unless the product is decomposed, its two dimensions stay in their order. A broadcast would
    // take in the transpose, which the library could then not undo.
    const bool stays = !decomposes_ || (is_canonical(lhs) && is_canonical(rhs));
    const auto sums_last = [&](const Side& side, bool otherwise) {
      if (!stays && out[side.value].op != Op::broadcast) return otherwise;
      return side.free.empty() ? otherwise : side.contracting.back() > side.free.back();
    };
    const Matrix left = matrix(lhs, sums_last(lhs, true), multiple);
    const Matrix right = matrix(rhs, sums_last(rhs, false), multiple);
    Id value = with_flops({.op = Op::dot,
                           .type = node.type,
                           .dims = out.arena().dims(padded(dims, multiple)),
                           .axes = out.arena().dims(Sizes{left.summed, right.summed}),
                           .text = node.text},
                          std::array{left.value, right.value}, flops);
    if (!same(out[value].dims, dims)) value = out.add(Op::slice, node.type, dims, {value});
    return out.reshape(value, node.dims);
  }

  Id sort(Node node, std::vector<Id> operands, bool adds_index) {
    const Dims dims = out[operands[0]].dims;
    if (adds_index) operands.push_back(out.add(Op::iota, index_type, dims, {}, node.axes));
    std::vector<Node> results;
    results.reserve(operands.size());
    for (const Id id : operands) results.push_back({.type = out[id].type, .dims = dims});
    node.op = Op::sort;
    node.detail = out.arena().one(Detail{});
    node.operands = out.arena().ids(operands);
    return out.add(node, results);
  }

  // Ties are broken by each element's index, which is sorted along with it.
  void stable_sort(Id old) {
    const Ids operands = operands_of(old);
    const bool has_index = std::ranges::any_of(
        operands, [&](Id id) { return out[id].op == Op::iota && out[id].type == index_type; });
    const Id sorted =
        sort(in[old], {operands.begin(), operands.end()}, !has_index && in[old].axes.size() == 1);
    for (Id i = 0; i < result_count(in[old]); ++i) now[result_of(in, old, i)] = sorted + 1 + i;
  }

  bool picks_from_rows(Id old) const {
    const Dims from = in[in[old].operands[0]].dims;
    const Dims to = in[old + 1].dims;
    return !from.empty() && same(to, in[old + 2].dims) &&
           same(from.first(from.size() - 1), to.first(from.size() - 1));
  }

  // A GPU does even an approximate one exactly. It has a kernel for the few largest of many, and
  // otherwise sorts the rows of a matrix.
  void top_k(Id old) {
    Node node = in[old];
    const Id operand = now[node.operands[0]];
    const Dims from = out[operand].dims;
    const std::int64_t k = in[old + 1].dims.back();
    if (k <= 16 && from.back() >= 1024) return bind(old, emit(old, out.arena().ids({&operand, 1})));
    const std::int64_t rows = elements(from.first(from.size() - 1));
    node.axes = out.arena().dims(Sizes{1});
    const Id sorted = sort(node, {out.reshape(operand, Sizes{rows, from.back()})}, true);
    for (const Id i : {1, 2}) {
      now[old + i] = out.reshape(out.add(Op::slice, in[old + i].type, Sizes{rows, k}, {sorted + i}),
                                 in[old + i].dims);
    }
  }

  Backend backend_;
  // Both operands of a product are transposed, unless both are matrices already.
  bool decomposes_;
  std::optional<Users> users_;  // once they are needed
};

}  // namespace

Graph expanded(const Graph& graph, const Machine& machine) {
  return Expander(graph, machine).run();
}

}  // namespace hbmfit::compiler
