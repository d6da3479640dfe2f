#pragma once

#include "hbmfit/ir/graph.h"
#include "hbmfit/xla/fusion/close_calls.h"
#include "hbmfit/xla/machine.h"

// The passes that follow partitioning, in order. Each has its name in xla/pipeline.cc, its
// contract, an example, and the pass of XLA that it mirrors as far as memory can tell. A TPU's
// compiler is closed, so its passes follow its dumps. A pass may leave dead nodes, which the next
// drops. tests/xla/passes/ has more examples.
namespace hbmfit::compiler {

// The `algorithm` of a product that rounds its operands to bf16.
inline constexpr std::string_view in_16_bits = "dot_bf16_bf16_f32";

// "expand". Rewrites operations into those that the back end has kernels for. On a GPU, every
// product becomes one of matrices, or else a multiplication and a sum.
//   dot([2,8,16], [16,4])  ->  reshape(dot(reshape to [16,16], [16,4]))
// XLA: DotDimensionNormalizer (DotDecomposer before JAX 0.12), DotStrengthReduction,
// RaggedDotRewriter, AlgebraicSimplifier and the expanders of each operation.
Graph expanded(const Graph& graph, const Machine& machine);

// "fuse-convolutions". Gives cuDNN the scale, the bias, the sum and the ReLU that follow one.
//   add(convolution(x, w), y)  ->  convolution(x, w, y)
// XLA: CudnnFusedConvRewriter.
Graph with_convolution_epilogues(const Graph& graph);

// "pad-convolutions". Pads, in a copy, the operands that cuDNN cannot take as they are.
//   convolution(x, w) padded by 0 and 1  ->  convolution(pad(x), w)
// XLA: ConvPaddingLegalization and CudnnPadForConvolutions.
Graph with_padded_convolutions(const Graph& graph);

// "narrow". A TPU multiplies in 16 bits, and keeps in 16 bits whatever is only multiplied or cast.
// Weights that a loop casts layer by layer are thereby cast before it, all at once.
//   dot(tanh(x), w)  ->  dot(convert(tanh(x)) to bf16, w)
// XLA: BFloat16Propagation.
Graph narrowed(const Graph& graph);

// "assign-layouts". Chooses the order of each array's dimensions in a GPU's memory, and lists them
// in that order. What cannot be reconciled becomes a transpose.
//   convolution(x[N,C,H,W], w)  ->  convolution(transpose to [N,H,W,C], w)
// XLA: GpuLayoutAssignment, MoveCopyToUsers and LayoutNormalization.
Graph laid_out(const Graph& graph);

// "expand-pooling". A GPU has no kernel for the gradient of a max-pool.
//   select-and-scatter(x, g)  ->  scatter(zeros, reduce-window(x, iotas), g)
// XLA: SelectAndScatterExpander.
Graph with_pooling_expanded(const Graph& graph);

// "offload". Moves to the host whatever lies between a move there and a move back.
//   to_device(slice(to_host(x)))  ->  the same, with both inner arrays on the host
// XLA: HostOffloader.
Graph offloaded(const Graph& graph);

// "choose-kernels", on a GPU. First, each product of several passes becomes a sum of plain ones.
//   dot(a, b) by BF16_BF16_F32_X3  ->  dot(high a, high b) + dot(high a, low b) + dot(low a, high
//   b)
// XLA: DotAlgorithmRewriter.
bool has_several_passes(const Node& product);
Graph with_passes_split(const Graph& graph);

// Then each gets cuBLAS's workspace, and takes in the sum, bias and activation that follow it.
//   add(dot(a, b), c)  ->  (result written over c, workspace) = dot(a, b, c)
// XLA: GemmRewriter.
Graph with_library_calls(const Graph& graph);

// Or else each is one kernel with the simple operations on either side. The products then have the
// shapes of those kernels, so the graph serves only to measure memory.
//   dot(convert(a), b)  ->  dot(a, b)
// XLA: GemmFusion.
Graph with_triton_products(const Graph& graph);

// For a CPU: computes in f32 what is in 16 bits, widens narrower types too, and fuses nothing into
// a long reduction or a concatenation. The graph serves only to measure memory.
//   bf16 dot(a, b)  ->  convert(f32 dot(convert(a), convert(b)))
// XLA: FloatNormalization.
Graph at_worst_on_cpu(const Graph& graph);

// "widen-floats". A GPU has few instructions for bf16, so a kernel may end on a value in f32.
//   tanh(bf16 x)  ->  convert(tanh(convert(x) to f32)) to bf16
// XLA: FloatNormalization and SimplifyFPConversions.
bool is_computed_in_f32(const Node& node);
Graph with_floats_widened(const Graph& graph);

// These change the graph in place. From here on, only a block's list has its nodes in order.

// "fuse". Groups operations into kernels, whose insides take no memory.
//   negate(exponential(x))  ->  fusion(x)
// XLA: SoftmaxRewriterTriton, PriorityFusion and MultiOutputFusion.
CloseCalls fuse(Graph& graph, const Machine& machine);

// "combine-collectives". Sends a GPU's small collectives of one kind together, if none needs
// another.
//   all-reduce(a), all-reduce(b)  ->  all-reduce(a, b)
// XLA: AllReduceCombiner, AllGatherCombiner and ReduceScatterCombiner.
void combine_collectives(Graph& graph);

// "pair-donations". Pairs each donated argument with a result of its size, and drops the pairs
// whose sizes differ.
//   donated f32[8]; results f32[4] and s32[8]  ->  the second is written over it
// XLA: OptimizeInputOutputBufferAlias.
void pair_donations(Graph& graph);

// "protect-operands" and "insert-copies". Copies what would otherwise be overwritten while it is
// still needed. Before a schedule is chosen, that is only what would be in any order.
//   update(argument that is not donated, row)  ->  update(copy(argument), row)
// XLA: CopyInsertion.
enum class Order { open, final };
void insert_copies(Graph& graph, Order order, Backend backend);

// "schedule". Puts each block's nodes in the order, of three that are tried, with the lowest peak,
// and gives that peak as Occupancy counts it. On a GPU, each collective gets its `done`.
//   big a, big b, sum(a), sum(b)  ->  big a, sum(a), big b, sum(b)
// XLA: DefaultMemoryScheduler.
double keep_memory_low(Graph& graph, const Machine& machine);

// "overlap-collectives". Starts them early and awaits them late, so that other work hides them,
// while the peak stays within the room. Takes the peak, and gives the new one if it measured that.
//   all-gather, done, dot  ->  all-gather, dot, done
// XLA: LatencyHidingScheduler.
std::optional<double> hide_collectives(Graph& graph, const Machine& machine, double peak);

// Part of that on a TPU, which starts a reduce-scatter, and the product that feeds it, only where
// it can overlap other work. A loop is none, so the logits' gradient outlasts the backward pass
// through the layers.
void defer_scatters(Graph& graph, const Machine& machine);

// "rematerialise". While the peak is past `room`, makes values again where that is cheaper in
// memory than keeping them. Gives the bytes by which that lowered the peak.
//   a = f(x), use a, peak, use a  ->  a = f(x), use a, peak, b = f(x), use b
// XLA: HloRematerialization.
double rematerialise(Graph& graph, const Machine& machine, double room);

}  // namespace hbmfit::compiler
