#include "hbmfit/read/iree/signatures.h"

#include <algorithm>
#include <set>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/read/mlir/types.h"

namespace hbmfit::iree {
namespace {

using namespace mlir;

std::string flag_spelling(std::string_view element) {
  if (element == "complex<f32>") return "cf64";
  if (element == "complex<f64>") return "cf128";
  return std::string(element);
}

// `!torch.vtensor<[2,?],f32>`
std::optional<Port> torch_port(std::string_view type) {
  const std::size_t open = type.find("tensor<[");
  const std::size_t close = type.find("],");
  if (!type.starts_with("!torch.") || open == std::string_view::npos ||
      close == std::string_view::npos || close < open)
    return std::nullopt;
  Port port{Port::Kind::tensor};
  for (const std::string_view size : split(type.substr(open + 8, close - open - 8), ',')) {
    if (!size.empty()) port.dims.push_back(parse_integer(trim(size)).value_or(Port::any_size));
  }
  port.element = flag_spelling(trim(type.substr(close + 2, type.size() - close - 3)));
  return port;
}

Port port_of(std::string_view type) {
  if (auto tensor = tensor_type(type)) {
    return {.kind = Port::Kind::tensor,
            .dims = std::move(tensor->dims),
            .element = flag_spelling(tensor->element)};
  }
  if (const auto port = torch_port(type)) return *port;
  if (type == "!torch.int") type = "i64";
  if (type == "!torch.float") type = "f64";
  if (type.starts_with('!') || contains(type, "<")) return {};
  return {.kind = Port::Kind::number, .element = std::string(type)};
}

// Without a declaration, a buffer view shows its type where it is imported.
std::string_view imported_type(const Function& function, const Argument& argument) {
  if (argument.type != "!hal.buffer_view" || function.body.empty()) return argument.type;
  for (const Operation& operation : function.body[0].operations) {
    const Term* const source = first_of(operation.terms, Kind::value);
    const Terms result = after(operation.terms, "->");
    if (operation.name.ends_with(".tensor.import") && source != nullptr &&
        source->text == argument.name && !result.empty())
      return result[0].text;
  }
  return argument.type;
}

Signature signature_of(const Function& function) {
  Signature signature{function.name};
  for (const Argument& argument : function.arguments) {
    if (argument.type == "!hal.fence") continue;  // iree-run-module adds these itself
    signature.inputs.push_back(port_of(imported_type(function, argument)));
    signature.inputs.back().name =
        argument.name.substr(std::min<std::size_t>(1, argument.name.size()));
  }
  return signature;
}

std::optional<Signature> declared(const Document& document, const Operation& operation) {
  const auto reflection = attribute_of(document, operation, {"iree.reflection"});
  const auto text =
      entry_of(inside_first(reflection.value_or(Terms()), Kind::braces), declaration_key);
  return text ? parse_declaration(enumerator_of(*text)) : std::nullopt;
}

}  // namespace

std::optional<Signature> parse_declaration(std::string_view text) {
  const std::size_t name = text.find("sync func @");
  if (name > 1) return std::nullopt;
  try {
    const Document document(*open_memory("func.func " + std::string(text.substr(text.find('@')))));
    return signature_of(module_of(document).functions.at(0));
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool is_entry_point(std::string_view function) {
  return !function.starts_with("__") && !function.ends_with("$async");
}

std::vector<Signature> signatures_of(const Document& document, const Module& module) {
  std::set<std::string> exported;
  for (const Operation& member : module.members) {
    if (member.name == "vm.export") exported.insert(symbol_of(document, member));
  }
  std::vector<Signature> signatures;
  for (const Function& function : module.functions) {
    const bool is_public = function.operation->name == "vm.func" ? exported.contains(function.name)
                                                                 : function.is_public;
    if (!is_public || function.body.empty() || !is_entry_point(function.name)) continue;
    if (auto signature = declared(document, *function.operation)) {
      signatures.push_back({function.name, std::move(signature->inputs)});
      continue;
    }
    // PyTorch's front end leaves the work, and so the types, to an asynchronous twin.
    const auto twin =
        std::ranges::find(module.functions, function.name + "$async", &Function::name);
    signatures.push_back(signature_of(twin == module.functions.end() ? function : *twin));
    signatures.back().function = function.name;
    const bool is_source = std::ranges::none_of(function.arguments, [](const Argument& each) {
      return contains(each.type, "buffer_view");
    });
    for (Port& port : signatures.back().inputs) {
      if (is_source && port.element == "f64") port.element = "f32";  // the compiler's default
    }
  }
  return signatures;
}

}  // namespace hbmfit::iree
