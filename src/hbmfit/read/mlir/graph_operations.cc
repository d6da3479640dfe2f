#include <cmath>

#include <fmt/core.h>

#include "hbmfit/base/decimal.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/ir/attributes.h"
#include "hbmfit/ir/decompose.h"
#include "hbmfit/ir/verify.h"
#include "hbmfit/read/mlir/converter.h"
#include "hbmfit/read/mlir/graph_reader.h"
#include "hbmfit/read/mlir/hlo_attributes.h"
#include "hbmfit/read/mlir/literal.h"
#include "hbmfit/read/mlir/types.h"

namespace hbmfit::mlir {
namespace {

using compiler::Hole;
using compiler::Node;
using compiler::Op;

// Whether the rules of its HLO opcode hold for it as it is written. Those that take a shape as an
// operand, or state one in an attribute, only look alike.
bool follows_opcode(const Operation& operation) {
  const std::string_view name = mnemonic_of(operation);
  const bool is_ours = operation.name.starts_with("stablehlo.") ||
                       operation.name.starts_with("chlo.") || operation.name.starts_with("mhlo.");
  return is_ours && name != "broadcast" && name != "constant" && name != "rng" &&
         (!name.starts_with("dynamic_") || name.ends_with("_slice"));
}

// What a conversion from HLO notes of an array whose layout is not the usual one, as it is after
// each of PyTorch/XLA's transposes. These state lengths, and XLA chooses layouts afresh, so they
// are left out. Each gap has the comma beside it.
std::vector<Gap> layout_notes(const Operation& operation) {
  const Terms entries = inside_first(operation.terms, Kind::braces);
  const auto is_note = [](Terms item) {
    return !item.empty() && (is(item[0], "xla_shape") || is(item[0], "result_layout"));
  };
  std::vector<Gap> gaps;
  bool follows_other = false;
  for (Terms item : items_of(entries)) {
    if (!is_note(item)) {
      follows_other = true;
      continue;
    }
    const bool is_last = &item.back() == &entries.back();
    item = {item.data() - (follows_other ? 1 : 0),
            item.size() + (follows_other || !is_last ? 1 : 0)};
    gaps.push_back({text_of(item)});
  }
  return gaps;
}

// Whether all that a block does, it does element by element.
bool is_elementwise(Region region) {
  return std::ranges::all_of(region[0].operations, [](const Operation& operation) {
    const std::string opcode = opcode_of(operation.name);
    const std::string_view text = text_of(operation);
    if (!operation.regions.empty() || operation.is_generic) return false;
    if (opcode == "constant") return !contains_any(text, {"<[", "<\"", "resource"});
    if (opcode == "broadcast") return mnemonic_of(operation) == "broadcast_in_dim";
    return opcode == "return" || opcode == "convert" ||
           (opcode != "bitcast-convert" &&
            compiler::op_called(opcode) == compiler::Op::elementwise);
  });
}

}  // namespace

const compiler::Syntax* GraphReader::syntax_of(std::string_view text) {
  const compiler::Piece piece{out_.arena().text(text)};
  return out_.arena().one(
      compiler::Syntax{.pieces = out_.arena().keep(std::span(&piece, text.empty() ? 0 : 1))});
}

const compiler::Spec* GraphReader::spec_of(std::string_view attributes) {
  if (contains(attributes, "<mesh<")) return nullptr;  // the program has named such meshes
  const auto& specs = annotations_.of_result({.attributes = out_.arena().text(attributes)});
  return specs.empty() ? nullptr : specs[0];
}

Node GraphReader::shape_of(std::string_view type) {
  const auto [entry, is_new] = shapes_.try_emplace(type);
  if (!is_new) return entry->second;
  const auto tensor = type.starts_with("tensor<") ? tensor_type(type) : std::nullopt;
  const auto element = tensor ? find_element_type(tensor->element) : std::nullopt;
  const bool is_plain =
      element && tensor->encoding.empty() && compiler::mlir_name(*element) == tensor->element;
  return entry->second = is_plain ? Node{.type = *element, .dims = out_.arena().dims(tensor->dims)}
                                  : Node{.type = {type, 0}};
}

std::vector<Node> GraphReader::result_shapes(const Operation& operation) {
  std::vector<Node> shapes;
  for (const std::string_view type : result_types(document_, operation))
    shapes.push_back(shape_of(type));
  return shapes;
}

// An operation with no result has a type with no name.
std::vector<Id> GraphReader::add(Node node, compiler::Ids operands, std::span<const Node> results) {
  node.operands = out_.arena().ids(operands);
  node.type = results.empty() ? ElementType{"", 0} : results[0].type;
  if (results.size() == 1 && node.blocks.empty() && node.op != Op::barrier) {
    node.dims = results[0].dims;
    return {out_.add(node)};
  }
  const Id owner = out_.add(node, results);
  std::vector<Id> ids;
  for (Id i = 1; i <= std::ssize(results); ++i) ids.push_back(owner + i);
  return ids;
}

// A scalar constant, spread out if need be. Its text is the literal as it is written.
std::optional<Id> GraphReader::read_splat(const Operation& operation) {
  Terms value = attribute_of(document_, operation, {"value"}).value_or(operation.terms);
  if (!value.empty() && value[0].kind == Kind::braces) value = value.subspan(1);
  value = document_.resolve(value);
  const std::vector<Node> shapes = result_shapes(operation);
  if (shapes.size() != 1 || compiler::is_opaque(shapes[0].type) || value.size() < 2 ||
      !is(value[0], "dense"))
    return std::nullopt;
  const auto splat = splat_of(value, shapes[0].type);
  if (!splat) return std::nullopt;
  const std::string attributes = "literal=" + *splat;
  Node node = compiler::read_operation(program_, {.opcode = "constant", .attributes = attributes},
                                       out_.arena());
  node.type = shapes[0].type;
  node.text = text_of(value[1].inside());
  const Id scalar = out_.add(node);
  return shapes[0].dims.empty() ? scalar
                                : out_.add(Op::broadcast, node.type, shapes[0].dims, {scalar});
}

// As simpler operations, each of which can be split and repeated.
std::optional<std::vector<Id>> GraphReader::read_batch_norm(const Operation& operation,
                                                            const Uses& uses,
                                                            const Values& values) {
  const std::vector<Node> results = result_shapes(operation);
  const auto feature = integers_of(
      document_, attribute_of(document_, operation, {"feature_index"}).value_or(Terms()));
  const std::string literal =
      splat_of(attribute_of(document_, operation, {"epsilon"}).value_or(Terms()),
               *find_element_type("f32"))
          .value_or("");
  const double epsilon = parse_decimal(literal).value_or(NAN);
  if (!follows_opcode(operation) || uses.operands.empty() || results.empty() ||
      !is_floating(results[0].type) || feature.size() != 1 || !std::isfinite(epsilon))
    return std::nullopt;
  std::vector<Id> operands;
  for (const std::string_view name : uses.operands) {
    operands.push_back(find(values, name));
    if (out_[operands.back()].type != results[0].type) return std::nullopt;
  }
  return compiler::expanded_batch_norm(out_, operands, results, feature[0], epsilon);
}

// "add", if all that the operation's region does is to add its two arguments; else nothing.
std::string_view GraphReader::combiner_of(const Operation& operation) const {
  constexpr auto commutative =
      std::to_array<std::string_view>({"add", "and", "maximum", "minimum", "multiply", "or"});
  const Terms applied = after(operation.terms, "applies");
  std::string opcode = applied.empty() ? "" : opcode_of(applied[0].text);
  if (operation.regions.size() == 1 && operation.regions[0][0].operations.size() == 2) {
    const std::span<const Operation> body = operation.regions[0][0].operations;
    const std::vector<Argument> arguments = arguments_of(operation, operation.regions[0]);
    const auto operands = uses_of(document_, body[0]).operands;
    const auto returned = uses_of(document_, body[1]).operands;
    if (arguments.size() == 2 && body[0].results.size() == 1 &&
        returned == std::vector{body[0].results[0].name} &&
        std::ranges::is_permutation(operands, std::array{arguments[0].name, arguments[1].name}))
      opcode = opcode_of(body[0].name);
  }
  const auto* const found = std::ranges::find(commutative, opcode);
  return found == commutative.end() ? "" : *found;
}

// Only JAX's generator is worth keeping whole, as import_program() does.
const compiler::ElementwiseFunction* GraphReader::as_elementwise(const Function& function,
                                                                 std::span<const Node> results) {
  const auto [entry, is_new] = elementwise_.try_emplace(&function);
  const std::string_view text = function.operation->text;
  if (!is_new || !function.name.starts_with("threefry2x32") || function.operation->is_generic ||
      results.size() != 2 || !compiler::same(results[0].dims, results[1].dims) ||
      !contains(text, "@" + function.name + "(") || !is_elementwise(function.body))
    return entry->second;
  // Each array is a scalar, or has along each dimension the results' length or 1, and stays so.
  const compiler::Dims dims = results[0].dims;
  const auto spreads = [&](std::string_view type) {
    const auto fits = [](std::int64_t from, std::int64_t to) { return from == to || from == 1; };
    const Node shape = shape_of(type);
    return !compiler::is_opaque(shape.type) &&
           (shape.dims.empty() || std::ranges::equal(shape.dims, dims, fits));
  };
  for (const Operation& operation : function.body[0].operations) {
    const Terms axes = attribute_of(document_, operation, {"dims"}).value_or(Terms());
    if (!std::ranges::all_of(result_types(document_, operation), spreads) ||
        !std::ranges::is_sorted(integers_of(document_, axes)))
      return nullptr;
  }
  if (!std::ranges::all_of(function.arguments, spreads, &Argument::type)) return nullptr;
  const std::string_view symbol = out_.arena().text("@" + function.name);
  return entry->second = out_.arena().one(compiler::ElementwiseFunction{symbol, text, dims});
}

// An Op::kernel unless it has a rule, and its operands, attributes and results agree.
Node GraphReader::typed_node(const Operation& operation, compiler::Ids operands,
                             std::span<const Node> results) {
  const std::string_view name = mnemonic_of(operation);
  const bool is_unary = operands.size() == 1 && results.size() == 1;
  if (operation.name.starts_with("sdy.") && is_unary &&
      (name == "sharding_constraint" || name == "reshard")) {
    const Terms sharding =
        attribute_of(document_, operation, {"sharding"}).value_or(operation.terms);
    return {
        .op = Op::constraint,
        .spec = spec_of(frontend_attributes({{"xla.sdy.sharding", sharding_per_value(sharding)}}))};
  }
  if (!follows_opcode(operation) || results.empty()) return {};
  if (name == "optimization_barrier") return {.op = Op::barrier};

  std::vector<Shape> shapes;
  for (const Id id : operands)
    shapes.push_back({out_[id].type, {out_[id].dims.begin(), out_[id].dims.end()}});
  std::vector<const Shape*> pointers;
  pointers.reserve(shapes.size());
  for (const Shape& shape : shapes) pointers.push_back(&shape);
  const Shape result{results[0].type, {results[0].dims.begin(), results[0].dims.end()}};
  const std::string_view attributes = out_.arena().text(
      hlo_attributes(document_, operation, pointers, result) +
      (name == "custom_call" ? ", " + hlo_annotations(document_, operation) : ""));
  const Instruction instruction{.opcode = out_.arena().text(opcode_of(operation.name)),
                                .attributes = attributes};
  if (hbmfit::attribute_of(instruction, "custom_call_target") == "Sharding" && is_unary)
    return {.op = Op::constraint, .spec = spec_of(attributes)};
  Node node = compiler::read_operation(program_, instruction, out_.arena());
  node.operands = operands;
  // A custom call may state its shapes among its attributes.
  if (name == "custom_call" && node.op != Op::to_host && node.op != Op::to_device)
    node.op = Op::kernel;
  // JAX's own kernels say how many of their leading dimensions count independent problems.
  const auto batch =
      parse_integer(compiler::frontend_attribute(instruction, "num_batch_dims").value_or(""));
  const auto has_batch = [&](compiler::Dims dims) {
    return std::ssize(dims) >= *batch &&
           compiler::same(dims.first(*batch), results[0].dims.first(*batch));
  };
  if (node.op == Op::kernel && batch > 0 && !operands.empty() && !node.detail->has_effects &&
      hbmfit::attribute_of(instruction, "custom_call_target").value_or("").ends_with("_ffi") &&
      std::ranges::all_of(results, has_batch, &Node::dims) &&
      std::ranges::all_of(operands, [&](Id id) { return has_batch(out_[id].dims); })) {
    node.opcode = "batched";
    node.axes = out_.arena().dims(compiler::indices(*batch));
    node.dims = results[0].dims;
  }
  if (node.op == Op::random && results.size() == 2) return node;
  if (!is_well_formed(out_.graph(), node, results)) node.op = Op::kernel;
  if (node.op == Op::reduce || node.op == Op::scatter || node.op == Op::all_reduce ||
      node.op == Op::reduce_scatter || node.op == Op::reduce_window)
    node.opcode = combiner_of(operation);
  return node;
}

// False if the operation states a length that could not be changed.
bool GraphReader::add_attribute_gaps(const Operation& operation, const Node& node,
                                     std::vector<Gap>& gaps) {
  const auto value = [&](std::string_view key) {
    const Terms terms = attribute_of(document_, operation, {key}).value_or(Terms());
    const std::string_view own = text_of(operation);
    const bool is_here = !terms.empty() && terms[0].text.data() > own.data() &&
                         terms[0].text.data() < own.data() + own.size();
    return is_here ? terms : Terms();  // and not in an alias
  };
  if (node.op == Op::gather) {
    const Terms sizes = value("slice_sizes");
    if (sizes.size() < 2 || compiler::has(integers_of(document_, sizes), 0)) return false;
    const Terms list = is(sizes[0], "array") ? after(sizes[1].inside(), ":")
                                             : inside_first(sizes[1].inside(), Kind::brackets);
    if (list.empty()) return false;
    gaps.push_back({text_of(list), Hole::slice_sizes});
  }
  if (node.op == Op::convolution || node.op == Op::reduce_window) {
    const Terms pairs = entry_of(inside_first(value("window"), Kind::braces), "pad")
                            .value_or(inside_first(value("padding"), Kind::angles));
    if (!pairs.empty()) gaps.push_back({text_of(pairs), Hole::padding});
  }
  if (node.opcode == "batched" && contains(text_of(operation), "sharding_rule")) {
    // `{i=8, j=4}`: the batch's factors come first.
    const auto sizes = items_of(
        inside_first(inside_first(value("sdy.sharding_rule"), Kind::angles), Kind::braces));
    for (const std::int64_t d : node.axes) {
      if (d >= std::ssize(sizes) || sizes[d].size() != 3 ||
          sizes[d][0].text != std::string(1, static_cast<char>('i' + d)) ||
          parse_integer(sizes[d][2].text) != node.dims[d])
        return false;
      gaps.push_back({sizes[d][2].text, Hole::length, static_cast<Id>(d)});
    }
  }
  if (node.opcode == "scan") {  // its region works on slices, whose type is the carry's
    if (node.operands.size() != 2 || !is_elementwise(operation.regions[0])) return false;
    const std::vector<Argument> arguments = arguments_of(operation, operation.regions[0]);
    std::string_view rest = first_of(operation.terms, Kind::region) != nullptr
                                ? first_of(operation.terms, Kind::region)->text
                                : "";
    for (std::size_t at = 0; (at = rest.find("tensor<")) != std::string_view::npos;) {
      rest.remove_prefix(at);
      if (arguments.size() != 2 || !rest.starts_with(arguments[1].type)) return false;
      gaps.push_back({rest.substr(0, arguments[1].type.size()), Hole::operand_type, 1});
      rest.remove_prefix(arguments[1].type.size());
    }
    return !operation.is_generic;
  }
  return true;
}

// `callee` is given for a call of a function that works element by element.
std::vector<Id> GraphReader::read_plain(const Operation& operation, const Uses& uses,
                                        Values& values, const Function* callee) {
  const std::string_view name = mnemonic_of(operation);
  const std::size_t count = uses.operands.size();
  std::vector<Id> operands(count);
  std::vector<Gap> gaps;
  for (std::size_t i = 0; i < count; ++i) {
    // `(%a init: %x), (%b init: %y)`
    const std::size_t place =
        name == "reduce" && !operation.is_generic ? i / 2 + (i % 2) * (count / 2) : i;
    operands[place] = find(values, uses.operands[i]);
    gaps.push_back({uses.operands[i], Hole::operand, static_cast<Id>(place)});
  }
  const std::vector<Node> results = result_shapes(operation);
  const std::vector<std::string_view> captures = captures_of(document_, operation);
  const auto is_plain = [&](const Node& shape) { return !compiler::is_opaque(shape.type); };
  const bool has_arrays = std::ranges::all_of(results, is_plain) &&
                          std::ranges::all_of(operands, [&](Id id) { return is_plain(out_[id]); });
  Node node = has_arrays && captures.empty() ? typed_node(operation, operands, results) : Node{};
  if (node.op == Op::barrier) return add(node, operands, results);

  compiler::Syntax syntax;
  const bool has_rule = node.op != Op::kernel || node.opcode == "scan" ||
                        node.opcode == "batched" || callee != nullptr;
  auto holes = has_rule ? type_gaps(operation, count) : std::nullopt;
  if (holes && add_attribute_gaps(operation, node, *holes)) {
    gaps.insert(gaps.end(), holes->begin(), holes->end());
    std::ranges::copy(layout_notes(operation), std::back_inserter(gaps));
    if (callee != nullptr) {
      syntax.function = as_elementwise(*callee, results);
      gaps.push_back({first_of(operation.terms, Kind::symbol)->text, Hole::callee});
      node = {.opcode = "threefry", .text = "threefry2x32"};
    }
    if (node.op == Op::kernel) node.detail = out_.arena().one(compiler::Detail{});
  } else {
    // Only these are known to do nothing but give their results.
    const bool is_constant = name == "constant" && results.size() == 1;
    const bool is_pure = is_constant || (node.detail != nullptr && name == "custom_call" &&
                                         !node.detail->has_effects && has_arrays);
    node = {.op = is_constant ? Op::constant : Op::kernel,
            .opcode = "opaque",
            .detail = out_.arena().one(compiler::Detail{.has_effects = !is_pure})};
    constexpr std::size_t longest_kept = 1000;
    syntax.is_data = is_constant && has_arrays && text_of(operation).size() > longest_kept;
  }
  for (const std::string_view capture : captures) {
    gaps.push_back({capture, Hole::operand, static_cast<Id>(operands.size())});
    operands.push_back(find(values, capture));
  }
  const std::vector<compiler::Piece> pieces = pieces_of(text_of(operation), std::move(gaps));
  for (const compiler::Piece& piece : pieces) {
    if (node.op != Op::constant) note_carried(piece.text);
  }
  syntax.pieces = out_.arena().keep<compiler::Piece>(pieces);
  node.syntax = out_.arena().one(syntax);
  return add(node, operands, results);
}

}  // namespace hbmfit::mlir
