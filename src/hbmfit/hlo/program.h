#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "hbmfit/hardware/catalogue.h"
#include "hbmfit/tensor/mesh.h"
#include "hbmfit/tensor/shape.h"

// One form for every kind of program: operations over shaped values, in computations that call one
// another. It uses HLO's words. A nested region is a computation, and an operation with several
// results has a tuple.
namespace hbmfit {

class Storage;

// A position in a list of computations, instructions or frames.
using Id = std::int32_t;
inline constexpr Id no_id = -1;

// The path to one part of a tuple; empty for the whole shape.
using ShapeIndex = std::vector<std::int64_t>;

// Its views and pointers are into the program's storage.
struct Instruction {
  std::string_view name;    // without the `%`
  std::string_view opcode;  // "get-tuple-element"; one that is unknown is carried
  const Shape* shape = nullptr;
  std::span<const Id> operands{};  // earlier instructions of the same computation
  // Earlier computations. Of a `while`, the condition and then the body; of a `conditional`, the
  // branches in order.
  std::span<const Id> callees{};
  // The others, as HLO text writes them: `kind=kLoop, dimensions={0}`. Of a back end's
  // configuration, only `known_trip_count=N` and `aliasing_operands={...}` are kept. A scalar
  // constant has `literal=8`.
  std::string_view attributes{};
  std::string_view op_name{};  // the framework's name for the operation
  Id frame = no_id;            // where the source made it
  Id number = 0;               // of a parameter, or of the element that `get-tuple-element` takes
};

struct Computation {
  std::string_view name;
  std::vector<Instruction> instructions{};  // never empty; in a scheduled program, as they run
  Id root = 0;
};

// An instruction anywhere in a program.
struct Place {
  Id computation = 0;
  Id instruction = 0;

  friend auto operator<=>(Place, Place) = default;
};

struct SourceFrame {
  std::string_view file;
  std::string_view function{};
  std::int64_t line = 0;
  Id caller = no_id;  // an earlier frame
};

// A result that is written over an argument.
struct Alias {
  ShapeIndex output;
  Id parameter = 0;
  ShapeIndex parameter_index{};
};

// An argument that is given up, and that the compiler has yet to pair with a result.
struct Donor {
  Id parameter = 0;
  ShapeIndex parameter_index{};
};

// What `@name` stands for in Shardy's shardings.
struct NamedMesh {
  std::string name;
  Mesh mesh;
};

// The attribute of a StableHLO module which says that `fit` has rewritten it.
constexpr std::string_view rewritten_attribute = "hbmfit.rewritten";

struct Program {
  std::string name;
  std::vector<Computation> computations;  // callees before their callers, so there is no cycle
  Id entry = 0;
  bool is_scheduled = false;
  std::int64_t devices = 1;  // partitions x replicas
  std::vector<Alias> aliases;
  std::vector<SourceFrame> frames;
  std::shared_ptr<Storage> storage;
  // Only before compilation.
  std::vector<Donor> donors{};
  std::vector<NamedMesh> meshes{};
  bool is_rewritten = false;     // by `fit`
  std::string_view stablehlo{};  // if it was read from that: the text, without its long constants
};

inline const Instruction& instruction_at(const Program& program, Place place) {
  return program.computations[place.computation].instructions[place.instruction];
}

// The value of `key=...`, without its quotation marks if it is a string.
std::optional<std::string_view> attribute_of(const Instruction& instruction, std::string_view key);

// Null if the shape has no such part.
const Shape* subshape(const Shape& shape, const ShapeIndex& index);

// Told by tiles, kernels and the kinds of fusion; `unknown` if nothing in it is particular.
Backend backend_of(const Program& program);

// Whether a compiler's back end has been over it, so that its values are its buffers.
bool is_compiled(const Program& program);

// Checks what every reader must keep to, and later stages rely on: ids in range and in order,
// parameters numbered from 0, tuples and their elements, the callees of loops, conditionals,
// fusions and calls, aliases that name arrays, and limits::nesting. Throws Error, naming the
// instruction.
void check_structure(const Program& program);

}  // namespace hbmfit
