#include <array>

#include "hbmfit/ir/rewriter.h"
#include "hbmfit/xla/passes.h"

namespace hbmfit::compiler {
namespace {

class GpuFloatNormalisation : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void rewrite(Id old) override {
    Node node = in[old];
    if (!is_computed_in_f32(node)) return copy(old);
    constexpr ElementType wide{"f32", 32};
    const std::span<Id> operands = operands_of(old);
    for (Id& id : operands) id = out[id].type == node.type ? out.convert(id, wide) : id;
    node.type = wide;
    node.operands = operands;
    now[old] = out.convert(out.add(node), in[old].type);
  }
};

}  // namespace

bool is_computed_in_f32(const Node& node) {
  // What Hopper does in bf16, from XLA's gpu_float_support.cc.
  constexpr auto native = std::to_array<std::string_view>(
      {"abs", "add", "bitcast-convert", "exponential", "log", "maximum", "minimum", "multiply",
       "negate", "reduce-precision", "select", "subtract"});
  return node.op == Op::elementwise && node.type.name == "bf16" &&
         std::ranges::count(native, node.opcode) == 0;
}

Graph with_floats_widened(const Graph& graph) { return GpuFloatNormalisation(graph).run(); }

}  // namespace hbmfit::compiler
