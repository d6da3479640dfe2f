#include <algorithm>

#include "hbmfit/base/text.h"
#include "hbmfit/read/iree/iree.h"
#include "hbmfit/read/iree/signatures.h"
#include "hbmfit/read/mlir/types.h"

namespace hbmfit {
namespace {

using namespace mlir;

// Calls `visit` on each operation that the host runs, or that declares something.
template <typename Visit>
void walk(std::span<const Operation> operations, Visit visit) {
  for (const Operation& operation : operations) {
    visit(operation);
    if (operation.name.ends_with(".executable")) continue;
    for (const Region region : operation.regions) {
      for (const Block& block : region) walk(block.operations, visit);
    }
  }
}

IreePhase phase_of(const Module& module) {
  bool is_placed = false;
  bool is_early = false;
  bool is_late = module.operation != nullptr && module.operation->name == "vm.module";
  walk(module.members, [&](const Operation& operation) {
    const std::string_view name = operation.name;
    const bool is_boundary = name == "stream.tensor.import" || name == "stream.tensor.export";
    is_placed = is_placed || is_boundary || name.starts_with("stream.cmd.");
    is_early = is_early || name.starts_with("stream.async.") || name.starts_with("flow.") ||
               (name.starts_with("stream.tensor.") && !is_boundary && !name.ends_with("trace"));
    is_late =
        is_late || name.starts_with("hal.device.queue.") || name.starts_with("hal.allocator.");
  });
  if (is_late) return IreePhase::after_stream;
  return is_placed && !is_early ? IreePhase::stream : IreePhase::before_stream;
}

// Of the tensor that an operation's text ends with; 0 if that has no fixed size.
Bytes size_of_tensor(const Operation& operation) {
  // torch.vtensor.literal has it in brackets.
  const Term* type = first_of(inside_first(operation.terms, Kind::parentheses), Kind::type);
  for (const Term& term : operation.terms) {
    if (term.text.starts_with("tensor<")) type = &term;
  }
  const auto tensor = type == nullptr ? std::nullopt : tensor_type(type->text);
  const auto element = tensor ? element_type(tensor->element) : std::nullopt;
  if (!element || std::ranges::count(tensor->dims, dynamic_size) > 0) return {};
  return unpadded_size({*element, tensor->dims});
}

// A constant of one repeated number is filled in when it is needed, and is not stored.
bool is_stored(const Operation& operation) {
  const std::string_view name = mnemonic_of(operation);
  if (name == "global" || name == "rodata") return true;
  if (name != "constant" && name != "const" && !name.ends_with(".literal")) return false;
  return contains_any(text_of(operation.terms),
                      {"dense<\"", "dense<[", "dense<__elided__", "dense_resource"});
}

}  // namespace

bool looks_like_iree_mlir(std::string_view head) {
  return contains_any(head, {" util.global ", "\nutil.global ", "util.func ", " stream.executable ",
                             "#hal.device.", " vm.module ", " flow.executable ", " = linalg.",
                             " = tosa.", " = torch.", "!torch.vtensor", " = arith."}) ||
         head.starts_with("util.");
}

IreeModule read_iree_mlir(Stream& text) {
  IreeModule result{.text = std::make_shared<const Document>(text)};
  const Module module = module_of(*result.text);
  result.phase = phase_of(module);
  result.signatures = iree::signatures_of(*result.text, module);
  walk(module.members, [&](const Operation& operation) {
    if (is_stored(operation)) result.stored += size_of_tensor(operation);
  });
  return result;
}

}  // namespace hbmfit
