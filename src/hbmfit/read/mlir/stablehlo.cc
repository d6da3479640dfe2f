#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/limits.h"
#include "hbmfit/base/text.h"
#include "hbmfit/hlo/named_meshes.h"
#include "hbmfit/hlo/print.h"
#include "hbmfit/hlo/storage.h"
#include "hbmfit/read/mlir/converter.h"
#include "hbmfit/read/mlir/hlo_attributes.h"
#include "hbmfit/read/mlir/literal.h"
#include "hbmfit/read/mlir/mlir.h"
#include "hbmfit/read/mlir/types.h"

namespace hbmfit::mlir {

Converter::Converter(const Document& document) : document_(document), module_(module_of(document)) {
  program_.storage = std::make_shared<Storage>();
  for (const Function& function : module_.functions) functions_[function.name] = &function;
}

Program Converter::convert() {
  const Function& entry = entry_function(document_, module_);
  program_.name = hlo_name(module_.name.empty() ? entry.name : module_.name);
  read_devices();
  program_.is_rewritten =
      module_.operation != nullptr &&
      attribute_of(document_, *module_.operation, {rewritten_attribute}).has_value();
  read_donations(entry);
  program_.entry = convert_function(entry);
  name_inlined_meshes(program_);
  check_structure(program_);
  return std::move(program_);
}

void Converter::read_devices() {
  for (const Operation& member : module_.members) {
    if (member.name != "sdy.mesh") continue;
    const Terms mesh = inside_first(
        attribute_of(document_, member, {"mesh"}).value_or(member.terms), Kind::angles);
    try {
      program_.meshes.push_back({symbol_of(document_, member), parse_shardy_mesh(text_of(mesh))});
    } catch (const Error& error) {
      document_.fail(member.name, fmt::format("expected a mesh; in it, {}", error.what()));
    }
  }
  if (module_.operation != nullptr) {
    const auto find = [&](std::string_view key) {
      return attribute_of(document_, *module_.operation, {key}).value_or(Terms());
    };
    // An exported module has its meshes in a string.
    const auto listed =
        entry_of(inside_first(find("mhlo.frontend_attributes"), Kind::braces), "xla.sdy.meshes");
    if (listed && program_.meshes.empty()) program_.meshes = meshes_in(enumerator_of(*listed));
    for (const std::string_view key : {"mhlo.num_partitions", "mhlo.num_replicas"}) {
      for (const std::int64_t count : integers_of(document_, find(key))) {
        if (count < 1 || count > limits::devices || program_.devices * count > limits::devices) {
          document_.fail(text_of(find(key)),
                         fmt::format("expected from 1 to {} devices", limits::devices));
        }
        program_.devices *= count;
      }
    }
  }
  for (const NamedMesh& named : program_.meshes)
    program_.devices = std::max(program_.devices, product(named.mesh.sizes));
}

void Converter::read_donations(const Function& entry) {
  for (Id number = 0; number < std::ssize(entry.arguments); ++number) {
    const Terms attributes = entry.arguments[number].attributes;
    if (const auto output = entry_of(attributes, "tf.aliasing_output")) {
      const ShapeIndex index = integers_of(document_, *output);
      if (index.size() != 1 || index[0] < 0 || index[0] >= std::ssize(entry.results))
        document_.fail(text_of(*output), "expected the number of a result");
      program_.aliases.push_back({entry.results.size() == 1 ? ShapeIndex() : index, number});
    } else if (const auto donor = entry_of(attributes, "jax.buffer_donor");
               donor && text_of(*donor) != "false") {
      program_.donors.push_back({number});
    }
  }
  std::ranges::stable_sort(program_.aliases, {}, &Alias::output);
}

const Shape* Converter::shape(std::string_view type) {
  const Shape*& known = shapes_[type];
  if (known == nullptr) known = program_.storage->shape(shape_of(document_, type));
  return known;
}

const Shape* Converter::placed(const Shape* shape, Terms attributes) {
  const auto kind = entry_of(attributes, "mhlo.memory_kind");
  if (!kind || !enumerator_of(*kind).ends_with("host") || shape->is_tuple) return shape;
  Shape on_host = *shape;
  on_host.layout = {.minor_to_major = minor_to_major(*shape), .memory_space = host_memory_space};
  return program_.storage->shape(on_host);
}

Id Converter::function_named(std::string_view symbol) {
  const auto found = functions_.find(unquoted(symbol));
  if (found == functions_.end() || found->second->body.empty())
    document_.fail(symbol, "expected a function that this module defines");
  const auto known = computations_.find(found->second);
  if (known == computations_.end()) return convert_function(*found->second);
  if (known->second == no_id) document_.fail(symbol, "calls may not form a cycle");
  return known->second;
}

Id Converter::convert_function(const Function& function) {
  computations_[&function] = no_id;
  Scope scope = scope_in(nullptr);
  Id number = 0;
  for (const Argument& argument : function.arguments) {
    Origin origin = locations_.origin_of(argument.location);
    // Before 2024, JAX named its arguments in an attribute.
    if (const auto name = entry_of(argument.attributes, "jax.arg_info"))
      origin.op_name = program_.storage->intern(enumerator_of(*name));
    scope.bind({argument.name},
               scope.add_parameter(number++, placed(shape(argument.type), argument.attributes),
                                   origin, hlo_annotations(document_, argument.attributes)));
  }
  const Id root =
      add_results(scope, function, convert_block(scope, *function.operation, function.body));
  return computations_[&function] = scope.finish(function.name, root);
}

// A result's sharding is not that of the value which is returned, so it goes on a copy.
Id Converter::add_results(Scope& scope, const Function& function, std::vector<Id> values) {
  if (values.size() != function.results.size()) {
    document_.fail(function.operation->name,
                   fmt::format("expected this function to return {}",
                               count_of(std::ssize(function.results), "value")));
  }
  std::vector<std::string> shardings;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Terms attributes = function.results[i].attributes;
    const Instruction value = scope.at(values[i]);
    const Shape* const result = placed(shape(function.results[i].type), attributes);
    if (const auto sharding = entry_of(attributes, "sdy.sharding")) {
      values[i] = scope.add(
          "custom-call", result, {values[i]}, {value.op_name, value.frame},
          "custom_call_target=\"xla.sdy.FuncResultSharding\", custom_call_has_side_effect=true, " +
              frontend_attributes(
                  {{"xla.sdy.sharding", sharding_per_value(document_.resolve(*sharding))}}));
    } else if (const std::string text = hlo_annotations(document_, attributes);
               !text.empty() || result->layout) {
      values[i] = scope.add("reshape", result, {values[i]}, {}, text);
      if (const auto given = hbmfit::attribute_of(scope.at(values[i]), "sharding"))
        shardings.emplace_back(*given);
    }
  }
  const Id root = scope.pack(values, {});
  if (values.size() > 1 && shardings.size() == values.size())
    scope.at(root).attributes = program_.storage->copy("sharding={" + join(shardings, ", ") + "}");
  return root;
}

std::vector<Id> Converter::convert_block(Scope& scope, const Operation& owner, Region region) {
  if (region.size() != 1 || region[0].operations.empty())
    document_.fail(owner.name, "expected a region of one block, which ends in a return");
  if (++depth_ > limits::nesting)
    document_.fail(owner.name, fmt::format("nests calls past the limit of {}", limits::nesting));
  const std::span<const Operation> operations = region[0].operations;
  for (const Operation& operation : operations.first(operations.size() - 1)) {
    Step step{scope, operation, uses_of(document_, operation),
              locations_.origin_of(operation.location)};
    for (const std::string_view type : result_types(document_, operation))
      step.results.push_back(shape(type));
    const std::string_view name = mnemonic_of(operation);
    if ((name == "constant" || name == "constant_like") && step.results.size() == 1) {
      Terms value = attribute_of(document_, operation, {"value"}).value_or(operation.terms);
      if (!value.empty() && value[0].kind == Kind::braces) value = value.subspan(1);
      scope.bind({operation.results[0].name},
                 Constant{step.results[0],
                          splat_of(document_.resolve(value), step.results[0]->type), step.origin});
    } else {
      scope.bind_results(operation, convert_operation(step));
    }
  }
  const Operation& last = operations.back();
  if (mnemonic_of(last) != "return" && mnemonic_of(last) != "yield")
    document_.fail(last.name, "expected a return after this operation");
  --depth_;
  return scope.find(uses_of(document_, last).operands);
}

}  // namespace hbmfit::mlir

namespace hbmfit {

Program read_stablehlo(Stream& text) {
  const mlir::Document document(text);
  Program program = mlir::Converter(document).convert();
  program.stablehlo = program.storage->copy(document.text());
  return program;
}

}  // namespace hbmfit
