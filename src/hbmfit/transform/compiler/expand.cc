#include <array>

#include "hbmfit/base/text.h"
#include "hbmfit/transform/compiler/layouts.h"
#include "hbmfit/transform/compiler/passes.h"
#include "hbmfit/transform/compiler/simplify.h"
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

class Expander : public Simplifier {
 public:
  Expander(const Graph& graph, const Machine& machine)
      : Simplifier(graph, machine.backend == Backend::tpu), backend_(machine.backend) {}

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
    return out.add(Op::update, scatter.type, scatter.dims, {operands[0], slice, operands[1]});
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
  // reshape follows. For 16-bit types, it is given multiples of 8.
  Matrix matrix(const Side& side, bool sums_last, bool pads) {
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
    const Sizes dims = padded(out[value].dims, pads);
    return {same(dims, out[value].dims) ? value : out.add(Op::pad, node.type, dims, {value}),
            summed};
  }

  static Sizes padded(Dims dims, bool pads) {
    Sizes rounded(dims.begin(), dims.end());
    for (std::size_t d = dims.size() - 2; pads && d < dims.size(); ++d)
      rounded[d] = dims[d] == 1 ? 1 : round_up(dims[d], 8);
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
            contains(node.text, "operand_precision={high"));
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

  // Off a TPU, XLA makes a masked copy of the rows for every group.
  Id ragged_product(Id old) {
    Node node = in[old];
    Detail detail = *node.detail;
    const Ids operands = operands_of(old);
    const Node rows = out[operands[0]];
    if (backend_ == Backend::tpu)
      return with_flops(node, operands, 2 * real(elements(rows.dims)) * real(node.dims.back()));
    const bool sums_groups = !detail.rhs_group.empty();
    const Sizes dims = joined(
        Sizes{sums_groups ? out[operands[1]].dims[detail.rhs_group[0]] : node.dims[0]}, rows.dims);
    const Id spread = out.broadcast(operands[0], dims, Sizes{1, 2});
    const Id masked =
        out.binary("select", spread, out.add(Op::iota, index_type, dims, {}, Sizes{0}));
    const std::int64_t summed = detail.lhs_contracting[0] + 1;
    detail.lhs_contracting = out.arena().dims(sums_groups ? Sizes{0, summed} : Sizes{summed});
    detail.rhs_contracting = out.arena().dims(joined(detail.rhs_group, detail.rhs_contracting));
    node.detail = &detail;
    return product(node, masked, operands[1]);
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

    // jax.nn.dot_product_attention asks for this, and so narrows the scores' gradient.
    if (attribute_of({.attributes = node.text}, "algorithm") == in_16_bits) {
      for (Side* side : {&lhs, &rhs}) side->value = out.convert(side->value, {"bf16", 16});
    }
    if (out[lhs.value].type.bits != out[rhs.value].type.bits) {
      const ElementType wider = std::max(out[lhs.value].type, out[rhs.value].type,
                                         [](auto a, auto b) { return a.bits < b.bits; });
      for (Side* side : {&lhs, &rhs}) side->value = out.convert(side->value, wider);
    }
    const bool pads = backend_ == Backend::gpu && out[lhs.value].type.bits == 16;
    const Sizes batch = elements(batch_of(lhs)) == 1 ? Sizes() : batch_of(lhs);
    const Sizes dims = joined(batch, Sizes{length(lhs, lhs.free), length(rhs, rhs.free)});
    const bool stays = is_canonical(lhs) && is_canonical(rhs);
    const auto is_last = [&](const Side& side) {
      return side.contracting.back() + 1 == std::ssize(out[side.value].dims);
    };
    // A broadcast would take in the transpose, which the library could then not undo.
    const auto keeps = [&](const Side& side) {
      return stays || out[side.value].op == Op::broadcast;
    };
    const Matrix left = matrix(lhs, !keeps(lhs) || is_last(lhs), pads);
    const Matrix right = matrix(rhs, keeps(rhs) && is_last(rhs), pads);
    Id value = with_flops({.op = Op::dot,
                           .type = node.type,
                           .dims = out.arena().dims(padded(dims, pads)),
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
  std::optional<Users> users_;  // once they are needed
};

}  // namespace

Graph expanded(const Graph& graph, const Machine& machine) {
  return Expander(graph, machine).run();
}

}  // namespace hbmfit::compiler
