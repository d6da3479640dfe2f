#include "hbmfit/ir/rewriter.h"
#include "hbmfit/xla/passes.h"

namespace hbmfit::compiler {
namespace {

// As XLA's GemmFusion, which takes in whatever does not add to a product's memory traffic.
class GemmFusion : public Rewriter {
 public:
  explicit GemmFusion(const Graph& graph)
      : Rewriter(graph), uses_(use_counts()), product_of_(graph.nodes.size(), no_id) {}

 private:
  // A bias or a scale, spread from a constant or an argument, which is in memory in any case.
  bool is_spread(Id id) const {
    while (in[id].op == Op::reshape) id = in[id].operands[0];
    if (in[id].op != Op::broadcast) return false;
    const Id source = storage_of(in, in[id].operands[0]);
    return in[source].op == Op::constant || source < std::ssize(in.blocks[0].parameters);
  }

  // The one array that it is made from, if Triton can do that tile by tile. Or no_id.
  Id tiled_from(Id id) const {
    const Node& node = in[id];
    if (node.op == Op::transpose) return node.operands[0];
    if (node.op != Op::reshape && node.op != Op::convert && node.op != Op::elementwise)
      return no_id;
    if (node.operands.size() != 2) return node.operands.size() == 1 ? node.operands[0] : no_id;
    if (is_spread(node.operands[1])) return node.operands[0];
    return is_spread(node.operands[0]) ? node.operands[1] : no_id;
  }

  // What the kernel reads for this operand of its product.
  Id source_of(Id id) const {
    for (;;) {
      // A tile is read with one stride each for the batch, the rows and the columns.
      if (in[id].op == Op::transpose && longer_than_one(in[id].dims).size() > 3) return id;
      const Id from = in[id].op == Op::broadcast ? in[id].operands[0] : tiled_from(id);
      if (from == no_id || bytes_of(in[from]) > bytes_of(in[id])) return id;
      id = from;
    }
  }

  void rewrite(Id old) override {
    const Id from = tiled_from(old);
    if (in[old].op == Op::dot) {
      product_of_[old] = old;
    } else if (from != no_id && uses_[from] == 1 && bytes_of(in[old]) <= bytes_of(in[from])) {
      product_of_[old] = product_of_[from];
    }
    if (product_of_[old] == no_id) return copy(old);

    // Left unused if the next node is taken in too.
    Node kernel = in[product_of_[old]];
    std::vector<Id> sources;
    for (const Id operand : kernel.operands) sources.push_back(now[source_of(operand)]);
    kernel.operands = out.arena().ids(sources);
    kernel.type = in[old].type;
    kernel.dims = in[old].dims;
    now[old] = out.add(kernel);
  }

  std::vector<Id> uses_;
  std::vector<Id> product_of_;  // by node: the product whose kernel makes it
};

}  // namespace

Graph with_triton_products(const Graph& graph) { return GemmFusion(graph).run(); }

}  // namespace hbmfit::compiler
