#include "hbmfit/ir/import.h"

#include <array>
#include <string>
#include <unordered_map>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/ir/annotations.h"
#include "hbmfit/ir/attributes.h"
#include "hbmfit/ir/builder.h"
#include "hbmfit/ir/decompose.h"
#include "hbmfit/ir/verify.h"

namespace hbmfit::compiler {
namespace {

constexpr double most_operations = 5e6;

// The arrays of a value, through any tuples.
using Leaves = std::vector<Id>;

void add_arrays(const Shape& shape, std::vector<Node>& arrays) {
  for (const Shape& element : shape.elements) add_arrays(element, arrays);
  if (shape.is_tuple) return;
  check_size(shape.dims);
  arrays.push_back({.on_host = shape.layout && shape.layout->memory_space == host_memory_space,
                    .type = shape.type,
                    .dims = shape.dims});
}

std::vector<Node> arrays_of(const Shape& shape) {
  std::vector<Node> arrays;
  add_arrays(shape, arrays);
  return arrays;
}

// The number of nodes, near enough, or an Error past the limit.
std::size_t inlined_size(const Program& program) {
  std::vector<double> sizes;
  for (const Computation& computation : program.computations) {
    double size = 0;
    for (const Instruction& instruction : computation.instructions) {
      size += 1 + static_cast<double>(instruction.shape->elements.size());
      for (const Id callee : instruction.callees) size += sizes[callee];
    }
    sizes.push_back(size);
  }
  if (sizes[program.entry] > most_operations)
    throw Error("has more than the limit of 5,000,000 operations once its calls are inlined");
  return static_cast<std::size_t>(sizes[program.entry]);
}

// A failure that already names its instruction.
struct PlacedError : Error {
  using Error::Error;
};

class Importer {
 public:
  explicit Importer(const Program& program)
      : program_(program),
        out_(Graph{.arena = std::make_shared<Arena>(program.storage)}, Merging::no),
        annotations_(program, out_.arena()) {
    out_.graph().nodes.reserve(inlined_size(program));
  }

  Graph run() {
    const Computation& entry = program_.computations[program_.entry];
    std::vector<const Instruction*> parameters;
    for (const Instruction& instruction : entry.instructions) {
      if (instruction.opcode == "parameter") parameters.push_back(&instruction);
    }
    std::ranges::sort(parameters, {}, &Instruction::number);
    out_.open_block();
    std::vector<Leaves> arguments;
    arguments.reserve(parameters.size());
    for (const Instruction* parameter : parameters)
      arguments.push_back(naming(*parameter, [&] { return add_argument(*parameter); }));
    out_.close_block(read(entry, arguments, {}));
    set_signature(parameters, arguments);
    return out_.finish();
  }

 private:
  template <typename Read>
  static Leaves naming(const Instruction& instruction, Read read) {
    try {
      return read();
    } catch (const PlacedError&) {
      throw;
    } catch (const Error& error) {
      throw PlacedError("%" + printable(instruction.name) + " " + error.what());
    }
  }

  // How many arrays come before this part of a shape.
  Id arrays_before(const Shape& shape, Dims index) {
    if (index.empty()) return 0;
    std::vector<Id>& counts = arrays_before_[&shape];
    if (counts.empty()) counts = {0};
    while (std::ssize(counts) <= index[0])
      counts.push_back(counts.back() + array_count(shape.elements[counts.size() - 1]));
    return counts[index[0]] + arrays_before(shape.elements[index[0]], index.subspan(1));
  }

  Leaves add_argument(const Instruction& parameter) {
    const std::vector<const Spec*>& specs = annotations_.of_result(parameter);
    Leaves leaves;
    for (Node& array : arrays_of(*parameter.shape)) {
      array.op = Op::parameter;
      array.spec = leaves.size() < specs.size() ? specs[leaves.size()] : nullptr;
      array.source = out_.arena().one(Source{parameter.name, parameter.op_name, parameter.frame});
      leaves.push_back(out_.parameter(array));
    }
    return leaves;
  }

  void set_signature(const std::vector<const Instruction*>& parameters,
                     const std::vector<Leaves>& arguments) {
    const Block& entry = out_.graph().blocks[0];
    Signature& signature = out_.graph().signature;
    signature = {
        .mesh = annotations_.mesh(),
        .devices = std::max(program_.devices, product(annotations_.mesh().sizes)),
        .is_for_gspmd = !annotations_.mesh().sizes.empty() && annotations_.mesh().names.empty(),
        .is_rewritten = program_.is_rewritten,
        .aliases = std::vector<Id>(entry.results.size(), no_id),
        .donors = std::vector<bool>(entry.parameters.size())};
    const auto parameter_at = [&](Id number, const ShapeIndex& index) {
      const Shape* const part =
          number < std::ssize(parameters) ? subshape(*parameters[number]->shape, index) : nullptr;
      if (part == nullptr) throw Error("donates an argument that it does not have");
      if (part->is_tuple) return no_id;
      return out_[arguments[number][arrays_before(*parameters[number]->shape, index)]].number;
    };
    const Shape& result =
        *instruction_at(program_, {program_.entry, program_.computations[program_.entry].root})
             .shape;
    for (const Alias& alias : program_.aliases) {
      if (subshape(result, alias.output)->is_tuple) continue;
      signature.aliases[arrays_before(result, alias.output)] =
          parameter_at(alias.parameter, alias.parameter_index);
    }
    for (const Donor& donor : program_.donors) {
      if (const Id number = parameter_at(donor.parameter, donor.parameter_index); number != no_id)
        signature.donors[number] = true;
    }
  }

  // Inside a call, names and frames are relative to the caller's.
  const Source* source_of(const Instruction& instruction, const Source& caller) {
    Source source{instruction.name, instruction.op_name,
                  instruction.frame != no_id ? instruction.frame : caller.frame};
    constexpr std::size_t longest = 1000;
    if (!caller.op_name.empty() && caller.op_name.size() < longest &&
        !source.op_name.starts_with(caller.op_name)) {
      name_.assign(caller.op_name).append("/").append(source.op_name);
      source.op_name = out_.arena().text(name_);
    }
    return out_.arena().one(source);
  }

  Leaves read(const Computation& computation, const std::vector<Leaves>& arguments,
              const Source& caller) {
    std::vector<Leaves> values;
    values.reserve(computation.instructions.size());
    for (const Instruction& instruction : computation.instructions) {
      values.push_back(naming(instruction, [&] {
        if (instruction.opcode == "parameter") return arguments[instruction.number];
        Leaves leaves = read_instruction(computation, instruction, values, caller);
        if (std::ssize(leaves) != array_count(*instruction.shape))
          throw Error("does not have the results that its operands call for");
        return constrained(std::move(leaves), annotations_.of_result(instruction));
      }));
    }
    return std::move(values[computation.root]);
  }

  Leaves constrained(Leaves leaves, const std::vector<const Spec*>& specs) {
    for (std::size_t i = 0; i < std::min(leaves.size(), specs.size()); ++i) {
      if (specs[i] != nullptr && !out_[leaves[i]].dims.empty())
        leaves[i] = add_edge(Op::constraint, leaves[i], out_[leaves[i]].dims, specs[i]);
    }
    return leaves;
  }

  Id add_edge(Op op, Id operand, Dims dims, const Spec* spec) {
    if (dims.size() != out_[operand].dims.size()) throw Error("changes its operand's rank");
    // What one shard_map keeps for another never has a global form.
    if (op == Op::to_local && out_[operand].op == Op::to_global &&
        same(out_[out_[operand].operands[0]].dims, dims))
      return out_[operand].operands[0];
    return out_.add({.op = op,
                     .type = out_[operand].type,
                     .dims = dims,
                     .operands = out_.arena().ids({&operand, 1}),
                     .spec = spec});
  }

  Leaves read_instruction(const Computation& computation, const Instruction& instruction,
                          const std::vector<Leaves>& values, const Source& caller) {
    const std::string_view opcode = instruction.opcode;
    if (opcode == "get-tuple-element") {
      const Shape& tuple = *computation.instructions[instruction.operands[0]].shape;
      const auto first =
          values[instruction.operands[0]].begin() + arrays_before(tuple, Sizes{instruction.number});
      return {first, first + array_count(*instruction.shape)};
    }
    Leaves operands;
    for (const Id id : instruction.operands)
      operands.insert(operands.end(), values[id].begin(), values[id].end());
    if (opcode == "tuple" || opcode == "copy" || opcode == "domain") return operands;

    const Source& source = *source_of(instruction, caller);
    out_.set_source(&source);
    if (opcode == "while") return read_loop(instruction, operands, source, caller);
    if (opcode == "call" && is_threefry(instruction, operands))
      return add_threefry(operands, instruction.shape->elements[0]);
    if (opcode == "call" || opcode == "fusion" || opcode == "conditional") {
      std::vector<Leaves> arguments;
      for (const Id id : instruction.operands) arguments.push_back(values[id]);
      if (opcode == "conditional") return read_conditional(instruction, arguments, source, caller);
      return read(program_.computations[instruction.callees[0]], arguments, source);
    }
    std::vector<Node> results = arrays_of(*instruction.shape);
    if (opcode == "opt-barrier")
      return add_many({.op = Op::barrier}, operands, shapes_of(operands));
    if (opcode == "custom-call") {
      if (auto leaves = read_marker(instruction, operands, results)) return *leaves;
    }
    if (auto leaves = decomposed(out_, program_, instruction, operands, results)) return *leaves;
    note_aliasing(instruction, operands, results);
    return read_plain(instruction, operands, results);
  }

  // JAX's generator, with its rounds unrolled. It takes two keys and two counters.
  bool is_threefry(const Instruction& call, const Leaves& operands) const {
    const Computation& callee = program_.computations[call.callees[0]];
    const std::vector<Shape>& results = call.shape->elements;
    const auto spreads = [&](Id id) {
      const auto fits = [](std::int64_t from, std::int64_t to) { return from == to || from == 1; };
      return out_[id].dims.empty() || std::ranges::equal(out_[id].dims, results[0].dims, fits);
    };
    return callee.name.starts_with("threefry2x32") && operands.size() == 4 && results.size() == 2 &&
           !results[0].is_tuple && results[0] == results[1] &&
           std::ranges::all_of(operands, spreads) &&
           std::ranges::all_of(callee.instructions, &std::span<const Id>::empty,
                               &Instruction::callees);
  }

  // It is kept whole: the compiler seldom cuts it in two, and it may be most of a program.
  Leaves add_threefry(Leaves operands, const Shape& shape) {
    check_size(shape.dims);
    for (Id& id : operands) {
      if (!out_[id].dims.empty() && !same(out_[id].dims, shape.dims))
        id = out_.add(Op::broadcast, shape.type, shape.dims, {id}, indices(shape.dims.size()));
    }
    Leaves words;
    for (const std::string_view opcode : {"threefry", "threefry-second"}) {
      words.push_back(out_.add({.op = Op::elementwise,
                                .type = shape.type,
                                .dims = shape.dims,
                                .operands = out_.arena().ids(operands),
                                .opcode = opcode}));
    }
    return words;
  }

  // `{{0}: (1, {}), ...}`: the results that a kernel writes over its operands.
  void note_aliasing(const Instruction& instruction, const Leaves& operands,
                     std::vector<Node>& results) const {
    if (instruction.opcode != "custom-call") return;
    for (const std::string_view pair :
         split(attribute_of(instruction, "output_to_operand_aliasing").value_or(""), ')')) {
      const std::size_t colon = std::min(pair.find(':'), pair.size());
      const std::vector<std::int64_t> index = integers_in(pair.substr(0, colon));
      const std::vector<std::int64_t> operand = integers_in(pair.substr(colon));
      const std::int64_t result = index.empty() ? 0 : index[0];
      if (operand.empty() || operand[0] >= std::ssize(operands) || result >= std::ssize(results) ||
          !same(out_[operands[operand[0]]].dims, results[result].dims) ||
          std::ranges::count(results, operand[0], &Node::overwrites) > 0)
        continue;
      results[result].op = Op::element;
      results[result].overwrites = static_cast<Id>(operand[0]);
    }
  }

  std::vector<Node> shapes_of(const Leaves& leaves) const {
    std::vector<Node> shapes;
    for (const Id id : leaves) shapes.push_back({.type = out_[id].type, .dims = out_[id].dims});
    return shapes;
  }

  Leaves add_many(Node node, const Leaves& operands, std::span<const Node> results) {
    node.operands = out_.arena().ids(operands);
    const Id owner = out_.add(node, results);
    Leaves leaves;
    for (Id i = 0; i < std::ssize(results); ++i) leaves.push_back(owner + 1 + i);
    return leaves;
  }

  Leaves read_plain(const Instruction& instruction, const Leaves& operands,
                    std::span<const Node> results) {
    Node node = read_operation(program_, instruction, out_.arena());
    // The generator's state is as good as unchanged, and each array of a collective goes alone.
    if (node.op == Op::random && results.size() == 2 && operands.size() == 1)
      return {operands[0], add_one(node, operands, results[1])};
    if (is_collective(node.op) && results.size() == operands.size()) {
      Leaves leaves;
      for (std::size_t i = 0; i < operands.size(); ++i)
        leaves.push_back(add_one(node, {operands[i]}, results[i]));
      return leaves;
    }
    if (node.op == Op::constant && results.size() != 1) node.op = Op::kernel;
    if (results.size() == 1 && (!instruction.shape->is_tuple || node.op != Op::kernel))
      return {add_one(node, operands, results[0])};
    check(node, operands, results);
    return add_many(node, operands, results);
  }

  void check(Node& node, const Leaves& operands, std::span<const Node> results) {
    node.operands = out_.arena().ids(operands);
    if (is_well_formed(out_.graph(), node, results)) return;
    if (node.opcode != "custom-call" && node.opcode != "bitcast-convert" &&
        node.op != Op::ragged_dot)
      throw Error("has operands, attributes and a result that do not agree");
    node.op = Op::kernel;
    node.detail = out_.arena().one(Detail{});
  }

  Id add_one(Node node, const Leaves& operands, const Node& result) {
    if (elements(result.dims) == 0 && node.op != Op::kernel)
      return out_.add({.op = Op::constant, .type = result.type, .dims = result.dims});
    check(node, operands, {&result, 1});
    node.type = result.type;
    node.dims = result.dims;
    node.overwrites = result.overwrites;
    return out_.add(node);
  }

  // The custom calls that only say how arrays are sharded or laid out.
  std::optional<Leaves> read_marker(const Instruction& instruction, const Leaves& operands,
                                    std::span<const Node> results) {
    const std::string_view target = attribute_of(instruction, "custom_call_target").value_or("");
    const bool enters = target == "xla.sdy.GlobalToLocalShape" || target == "SPMDFullToShardShape";
    const bool leaves = target == "xla.sdy.LocalToGlobalShape" || target == "SPMDShardToFullShape";
    if (!enters && !leaves && target != "Sharding" && target != "LayoutConstraint" &&
        target != "InspectSharding" && !target.starts_with("xla.sdy."))
      return std::nullopt;
    if (results.empty()) return Leaves();
    const auto is_kept = [&](Id operand, const Node& result) {
      return enters || leaves || same(out_[operand].dims, result.dims);
    };
    if (!std::ranges::equal(operands, results, is_kept))
      throw Error("does not give back what it takes");
    if (!enters && !leaves) return operands;

    std::vector<const Spec*> specs =
        annotations_.of_manual(instruction, enters ? "in_shardings" : "out_shardings");
    if (target.starts_with("SPMD")) {
      const std::vector<const Spec*>& own = annotations_.of_result(instruction);
      specs = {annotations_.all_manual(enters        ? out_[operands[0]].spec
                                       : own.empty() ? nullptr
                                                     : own[0])};
    }
    specs.resize(operands.size(), annotations_.all_manual(nullptr));
    Leaves edges;
    for (std::size_t i = 0; i < operands.size(); ++i)
      edges.push_back(
          add_edge(enters ? Op::to_local : Op::to_global, operands[i], results[i].dims, specs[i]));
    return edges;
  }

  // Its results must have the shapes of `expected`, if there are any.
  Id read_block(Id computation, const Leaves& passed, const Source& caller,
                std::span<const Node> expected) {
    const Id block = out_.open_block();
    Leaves parameters;
    for (const Id id : passed)
      parameters.push_back(out_.parameter(
          {.type = out_[id].type, .dims = out_[id].dims, .source = out_[id].source}));
    Leaves results = read(program_.computations[computation], {parameters}, caller);
    if (!std::ranges::equal(results, expected, [&](Id id, const Node& like) {
          return same(out_[id].dims, like.dims);
        }))
      throw Error("calls a computation whose result has another shape");
    out_.close_block(std::move(results));
    return block;
  }

  Leaves read_loop(const Instruction& instruction, const Leaves& state, const Source& source,
                   const Source& caller) {
    const std::vector<Node> shapes = shapes_of(state);
    const std::array<Node, 1> truth{};
    const Leaves blocks = {read_block(instruction.callees[0], state, caller, truth),
                           read_block(instruction.callees[1], state, caller, shapes)};
    const Detail detail{
        .trips = parse_integer(attribute_of(instruction, "known_trip_count").value_or(""))};
    Leaves results = add_many({.op = Op::loop,
                               .detail = out_.arena().one(detail),
                               .source = &source,
                               .blocks = out_.arena().ids(blocks)},
                              state, shapes);
    // What the loop never changes is read from before it, since the loop itself may have no use.
    const Block& body = out_.graph().blocks[blocks[1]];
    for (std::size_t i = 0; i < state.size(); ++i) {
      if (body.results[i] == body.parameters[i]) results[i] = state[i];
    }
    return results;
  }

  Leaves read_conditional(const Instruction& instruction, const std::vector<Leaves>& arguments,
                          const Source& source, const Source& caller) {
    if (arguments[0].size() != 1) throw Error("chooses its branch by a tuple");
    const std::vector<Node> results = arrays_of(*instruction.shape);
    Leaves operands = arguments[0];
    Leaves blocks;
    for (std::size_t b = 0; b < instruction.callees.size(); ++b) {
      blocks.push_back(read_block(instruction.callees[b], arguments[b + 1], caller, results));
      operands.insert(operands.end(), arguments[b + 1].begin(), arguments[b + 1].end());
    }
    return add_many({.op = Op::conditional, .source = &source, .blocks = out_.arena().ids(blocks)},
                    operands, results);
  }

  const Program& program_;
  Builder out_;
  Annotations annotations_;
  std::unordered_map<const Shape*, std::vector<Id>> arrays_before_;  // by element of a tuple
  std::string name_;
};

}  // namespace

void check_size(Dims dims) {
  double count = 1;
  for (const std::int64_t length : dims) count *= std::max(static_cast<double>(length), 1.0);
  if (count > 0x1p55) throw Error("has an array whose size would overflow");
}

Graph import_program(const Program& program) { return Importer(program).run(); }

}  // namespace hbmfit::compiler
