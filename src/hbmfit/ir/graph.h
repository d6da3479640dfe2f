#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "hbmfit/hlo/program.h"
#include "hbmfit/ir/operations.h"

namespace hbmfit {
struct Statement;
}

// The form in which we do the compiler's work: a program with its calls inlined, its tuples taken
// apart and its attributes read. Every node is one array, but for those with several results.
namespace hbmfit::compiler {

using Dims = std::span<const std::int64_t>;
using Sizes = absl::InlinedVector<std::int64_t, 6>;
using Ids = std::span<const Id>;
using FewIds = absl::InlinedVector<Id, 6>;

// All of a mesh axis, or `size` of it after its most major `before`.
struct AxisPart {
  std::int32_t dimension = 0;  // of the array that it splits
  std::int32_t axis = 0;
  std::int64_t before = 1;
  std::int64_t size = 0;  // 0 for the whole axis
};

// A sharding as the program states it.
struct Spec {
  std::span<const AxisPart> parts{};
  std::uint64_t open = 0;    // a bit for each dimension that propagation may split further
  std::uint32_t manual = 0;  // of to_local and to_global: a bit for each axis of the shard_map
};

// What only some operations have.
struct Detail {
  // Of a product.
  Dims lhs_batch{}, rhs_batch{}, lhs_contracting{}, rhs_contracting{};
  Dims lhs_ragged{}, rhs_group{};
  // Of a convolution: batch (or output features), features, and then the spatial dimensions.
  Dims input{}, filter{}, output{};
  // Of a gather or a scatter.
  Dims window{}, collapsed{}, indexed{}, operand_batch{}, index_batch{};
  std::int64_t index_vector = 0;
  std::int64_t groups = 1;  // of a convolution
  std::int64_t window_size = 1;

  std::optional<double> value{};        // of a scalar constant
  std::optional<std::int64_t> trips{};  // of a loop
  std::string_view rule{};              // of a kernel, as Shardy writes it
  double flops = 0;                     // of a product, or of a kernel that states them
  bool has_effects = false;
  bool is_stable = false;

  // Of a fusion: the nodes inside in order, those of them that are its results, and the node that
  // each operand stands for.
  Ids members{}, roots{}, inputs{};
  std::uint64_t overwritable = 0;  // a bit for each operand that is read just where it is written
  double traffic = 0;              // bytes read and written
  double microseconds = 0;         // by XLA's model of a GPU's kernels
  bool is_tiled = false;           // it is built around a GPU's reduction or transpose
};

struct Syntax;
struct ModuleSyntax;

// Where a value came from. Every pass hands it on to the nodes that it makes of that value.
struct Source {
  std::string_view name{};
  std::string_view op_name{};
  Id frame = no_id;
  Id whole = no_id;  // once partitioned: the node that it is a part of, in the graph before
  std::string_view location{};  // what is inside MLIR's `loc(...)`, in a graph that can be written
  const Statement* statement = nullptr;  // its role and axes, if the tracer knew them
};

// Its views are into the graph's arena, or the storage of the program that it was read from.
struct Node {
  Op op = Op::kernel;
  bool on_host = false;
  ElementType type{};
  Dims dims{};
  Ids operands{};
  Dims axes{};                // HLO's `dimensions`
  std::string_view opcode{};  // of an elementwise operation or a kernel; a reduction's combiner
  std::string_view text{};    // the attributes, by which like operations are told apart
  const Detail* detail = nullptr;
  const Spec* spec =
      nullptr;  // on any but an edge or a parameter, the next pass makes it a constraint
  const Source* source = nullptr;
  Ids blocks{};              // a loop's condition and body, or a conditional's branches
  Id results = 0;            // if not 0, so many elements follow it, and it has no array itself
  Id number = 0;             // of a parameter or an element
  Id overwrites = no_id;     // the operand, of itself or of its owner, that it is written over
  std::uint32_t across = 0;  // of a collective that we added: the atoms of the mesh that it spans
  // These two are only in a graph that can be written; see syntax.h.
  const Syntax* syntax = nullptr;
  std::uint64_t key = 0;  // by which an Edit names it; unlike its id, it outlasts other edits
};

// A loop's blocks take all its operands. Each branch takes a run of its conditional's.
struct Block {
  std::vector<Id> nodes{};  // in an order in which they can run
  std::vector<Id> parameters{};
  std::vector<Id> results{};
};

// Owns what nodes point to. A graph that is made from another keeps the other's arena alive.
class Arena {
 public:
  explicit Arena(std::shared_ptr<const void> parent) : parent_(std::move(parent)) {}

  template <typename T>
  std::span<T> keep(std::span<const T> values) {
    static_assert(std::is_trivially_destructible_v<T>);
    if (values.empty()) return {};
    auto* const kept = static_cast<T*>(memory_.allocate(values.size_bytes(), alignof(T)));
    T* next = kept;
    for (const T& value : values) std::construct_at(next++, value);  // too few for memcpy
    return {kept, values.size()};
  }
  Dims dims(Dims values) { return keep(values); }
  Ids ids(Ids values) { return keep(values); }
  std::string_view text(std::string_view text) {
    return {keep(std::span(text)).data(), text.size()};
  }
  template <typename T>
  const T* one(const T& value) {
    return keep(std::span(&value, 1)).data();
  }

 private:
  static constexpr std::size_t first_bytes = 16 << 10;

  std::shared_ptr<const void> parent_;
  std::pmr::monotonic_buffer_resource memory_{first_bytes};
};

// What holds of a program as a whole, through every pass.
struct Signature {
  Mesh mesh{};
  std::int64_t devices = 1;
  bool is_for_gspmd = false;
  bool is_rewritten = false;   // by `fit`, so that its estimate is less sure
  std::vector<Id> aliases{};   // for each result, the parameter that it is written over, or no_id
  std::vector<bool> donors{};  // for each parameter: given up, but not yet paired
  std::shared_ptr<const ModuleSyntax> syntax{};  // if the graph can be written
  // Only of a graph that we traced. Each of its arguments then has a statement.
  std::optional<bool> is_training{};
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<Block> blocks;  // the entry is first, and a block comes before those that it calls
  Signature signature;
  std::shared_ptr<Arena> arena;

  const Node& operator[](Id id) const { return nodes[id]; }
  Node& operator[](Id id) { return nodes[id]; }
  Id size() const { return static_cast<Id>(nodes.size()); }
};

inline Id result_count(const Node& node) { return std::max<Id>(node.results, 1); }
inline Id result_of(const Graph& graph, Id id, Id number) {
  return graph[id].results == 0 ? id : id + 1 + number;
}
// The node whose result this is.
inline Id owner_of(const Graph& graph, Id id) {
  return graph[id].op == Op::element ? id - 1 - graph[id].number : id;
}

inline bool has(Dims list, std::int64_t value) {
  return std::ranges::find(list, value) != list.end();
}
// Not std::ranges::equal, which calls memcmp for these few.
inline bool same(Dims a, Dims b) {
  return a.size() == b.size() && std::ranges::mismatch(a, b).in1 == a.end();
}
inline bool same(Ids a, Ids b) {
  return a.size() == b.size() && std::ranges::mismatch(a, b).in1 == a.end();
}

// Reading a program checks that these cannot overflow.
inline std::int64_t elements(Dims dims) {
  std::int64_t count = 1;
  for (const std::int64_t length : dims) count *= length;
  return count;
}

// Unpadded.
inline double bytes_of(const Node& node) {
  return node.results > 0 ? 0 : static_cast<double>(elements(node.dims)) * node.type.bits / 8;
}

// 0, 1, ... count - 1, less those in `without`.
Sizes indices(std::size_t count, Dims without = {});
Sizes longer_than_one(Dims dims);  // their places
Sizes picked(Dims values, Dims places);
Sizes joined(Dims first, Dims second, Dims third = {});
Sizes inverse(Dims permutation);

// Whether a loop's body gives this part of its state back unchanged.
inline bool is_invariant(const Graph& graph, const Node& loop, std::size_t number) {
  const Block& body = graph.blocks[loop.blocks[1]];
  return body.results[number] == body.parameters[number];
}

// The value itself, or what a loop was given if it is only that given back.
inline Id origin_of(const Graph& graph, Id id) {
  while (graph[id].op == Op::element) {
    const Node& owner = graph[owner_of(graph, id)];
    if (owner.op != Op::loop || !is_invariant(graph, owner, graph[id].number)) break;
    id = owner.operands[graph[id].number];
  }
  return id;
}

// The array whose memory this one is a view of, or else itself. Only once layouts are assigned.
Id storage_of(const Graph& graph, Id id);

// Of what it takes or what it gives, whichever is more.
double moved_bytes(const Graph& graph, Id collective);

// The first of a conditional's operands that a branch takes.
std::size_t first_argument(const Graph& graph, const Node& conditional, std::size_t branch);

// For each node, whether it is made from nothing but constants and iotas, element by element. The
// compiler makes such an array afresh wherever it is needed.
std::vector<bool> generated_values(const Graph& graph);

// The users of node n are users[starts[n]] up to users[starts[n + 1]], each once. An element uses
// its owner.
struct Users {
  std::vector<Id> starts;
  std::vector<Id> users;

  Ids operator[](Id id) const {
    return Ids(users).subspan(starts[id], starts[id + 1] - starts[id]);
  }
};
Users users_of(const Graph& graph);

}  // namespace hbmfit::compiler
