#include "hbmfit/ir/write.h"

#include <map>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/hlo/program.h"
#include "hbmfit/ir/attributes.h"
#include "hbmfit/ir/syntax.h"

namespace hbmfit::compiler {
namespace {

std::string listed(Dims numbers) { return join(std::vector(numbers.begin(), numbers.end()), ", "); }

std::string dictionary(const Attributes& attributes, std::string_view lead = " ") {
  return attributes.empty() ? "" : fmt::format("{}{{{}}}", lead, join(attributes, ", "));
}

std::string dims_text(Dims dims) {
  std::string text;
  for (const std::int64_t length : dims) text.append(std::to_string(length)).append("x");
  return text;
}

// Each type of the function's rank has the new lengths where it had the function's own.
std::string resized(const ElementwiseFunction& function, Dims dims) {
  constexpr std::string_view opening = "tensor<";
  std::string text;
  std::string_view rest = function.text;
  for (std::size_t at = 0; (at = rest.find(opening)) != std::string_view::npos;) {
    text += rest.substr(0, at + opening.size());
    rest.remove_prefix(at + opening.size());
    const std::size_t end = rest.find_first_not_of("0123456789x");
    std::vector<std::int64_t> own = integers_in(rest.substr(0, end));
    if (own.size() != dims.size()) continue;
    for (std::size_t d = 0; d < own.size(); ++d) own[d] = own[d] == function.dims[d] ? dims[d] : 1;
    text += dims_text(own);
    rest.remove_prefix(end);
  }
  return text.append(rest);
}

class StablehloWriter {
 public:
  StablehloWriter(const Graph& graph, Text detail)
      : graph_(graph),
        module_(*graph.signature.syntax),
        is_whole_(detail == Text::whole),
        names_(graph.nodes.size()) {}

  std::string run() {
    for (const std::string_view definition : module_.definitions) {
      if (is_whole_ || !definition.starts_with("#loc")) add(definition, "\n");
    }
    Attributes attributes = module_.attributes;
    const auto is_mark = [](std::string_view entry) {
      return entry.starts_with(rewritten_attribute);
    };
    if (graph_.signature.is_rewritten && std::ranges::none_of(attributes, is_mark))
      attributes.push_back(std::string(rewritten_attribute) + " = true");
    add("module ", module_.symbol, dictionary(attributes, " attributes "), " {\n");
    for (const std::string& member : module_.members) add("  ", member, "\n");
    write_entry();
    for (const auto& [shape, symbol] : functions_) {
      std::string text = resized(*shape.function, shape.dims);
      add("  ", text.replace(text.find(shape.function->name), shape.function->name.size(), symbol),
          "\n");
    }
    add("}\n");
    if (is_whole_ && !module_.resources.empty()) add(module_.resources, "\n");
    return std::move(text_);
  }

 private:
  struct ShapedFunction {
    std::string_view name;
    Sizes dims;
    const ElementwiseFunction* function;

    friend bool operator<(const ShapedFunction& a, const ShapedFunction& b) {
      return std::tie(a.name, a.dims) < std::tie(b.name, b.dims);
    }
  };

  void add(const auto&... parts) { (text_.append(parts), ...); }

  std::string fresh_name() { return fmt::format("%{}{}", module_.prefix, count_++); }

  std::string type_of(Id id) const {
    const Node& node = graph_[id];
    if (is_opaque(node.type)) return std::string(node.type.name);
    return "tensor<" + dims_text(node.dims) + mlir_name(node.type) + ">";
  }

  template <typename Word>
  static std::string each(Ids ids, Word word) {
    std::string text;
    for (const Id id : ids) text.append(text.empty() ? "" : ", ").append(word(id));
    return text;
  }
  std::string names(Ids ids) const {
    return each(ids, [&](Id id) { return names_[id]; });
  }
  std::string types(Ids ids) const {
    return each(ids, [&](Id id) { return type_of(id); });
  }
  // Gives each a name.
  std::string declared(Ids ids) {
    return each(ids, [&](Id id) { return (names_[id] = fresh_name()) + ": " + type_of(id); });
  }

  FewIds results_of(Id id) const {
    FewIds results;
    if (graph_[id].results == 0 && has_result(graph_[id])) results.push_back(id);
    for (Id i = 1; i <= graph_[id].results; ++i) results.push_back(id + i);
    return results;
  }
  static bool has_result(const Node& node) {
    return node.blocks.empty() && !node.type.name.empty();
  }

  void write_entry() {
    const Block& entry = graph_.blocks[0];
    std::vector<std::string> arguments;
    for (std::size_t i = 0; i < entry.parameters.size(); ++i) {
      const ValueSyntax& own = module_.arguments[i];
      arguments.push_back(declared({&entry.parameters[i], 1}) + dictionary(own.attributes) +
                          location(own.location));
    }
    std::vector<std::string> results;
    results.reserve(entry.results.size());
    for (std::size_t i = 0; i < entry.results.size(); ++i)
      results.push_back(type_of(entry.results[i]) + dictionary(module_.results[i].attributes));
    add("  func.func public ", module_.entry_symbol, "(", join(arguments, ", "), ") -> (",
        join(results, ", "), ")", dictionary(module_.entry_attributes, " attributes "), " {\n");
    write_block(entry, "return", entry.results);
    add("  }\n");
  }

  std::string location(std::string_view inside) const {
    return is_whole_ && !inside.empty() ? fmt::format(" loc({})", inside) : "";
  }

  void write_block(const Block& block, std::string_view terminator, Ids results) {
    indent_ += "  ";
    for (const Id id : block.nodes) write_node(id);
    add(indent_, terminator, " ", names(results), results.empty() ? "" : " : ", types(results),
        "\n");
    indent_.resize(indent_.size() - 2);
  }

  void write_node(Id id) {
    const Node& node = graph_[id];
    if (node.op == Op::parameter || node.op == Op::element || node.op == Op::to_local) return;
    if (node.op == Op::to_global ||
        (node.op == Op::constraint && node.syntax != nullptr && node.syntax->pieces.empty())) {
      names_[id] = names_[node.operands[0]];
      return;
    }
    add(indent_);
    const FewIds results = results_of(id);
    const std::string name = results.empty() ? "" : fresh_name();
    for (std::size_t i = 0; i < results.size(); ++i)
      names_[results[i]] = results.size() == 1 ? name : fmt::format("{}#{}", name, i);
    if (!results.empty())
      add(name, results.size() > 1 ? fmt::format(":{}", results.size()) : "", " = ");

    if (node.op == Op::loop) {
      write_loop(node);
    } else if (node.op == Op::conditional) {
      node.syntax != nullptr&& node.syntax->is_manual ? write_manual(node, results)
                                                      : write_conditional(node, results);
    } else if (node.syntax == nullptr) {
      write_new(id, results);
    } else if (node.syntax->is_data && !is_whole_) {
      add("stablehlo.constant dense_resource<__elided__> : ", type_of(id));
    } else {
      write_pieces(id, results);
    }
    add(node.source != nullptr ? location(node.source->location) : "", "\n");
  }

  static std::string_view carried(const Node& node) {
    return node.syntax == nullptr || node.syntax->pieces.empty() ? "" : node.syntax->pieces[0].text;
  }

  void write_loop(const Node& node) {
    add("\"stablehlo.while\"(", names(node.operands), ") (");
    for (const Id number : node.blocks) {
      const Block& block = graph_.blocks[number];
      add("{\n", indent_, "^bb0(", declared(block.parameters), "):\n");
      write_block(block, "stablehlo.return", block.results);
      add(indent_, number == node.blocks[0] ? "}, " : "}) ");
    }
    add(carried(node), " : (", types(node.operands), ") -> (", types(node.operands), ")");
  }

  // A branch has no arguments in StableHLO, and sees the values around it.
  void write_conditional(const Node& node, Ids results) {
    const Id choice = node.operands[0];
    add("\"stablehlo.", graph_[choice].type.name == "pred" ? "if" : "case", "\"(", names_[choice],
        ") (");
    std::size_t next = 1;
    for (const Id number : node.blocks) {
      const Block& block = graph_.blocks[number];
      for (const Id parameter : block.parameters) names_[parameter] = names_[node.operands[next++]];
      add("{\n");
      write_block(block, "stablehlo.return", block.results);
      add(indent_, number == node.blocks.back() ? "}) " : "}, ");
    }
    add(carried(node), " : (", type_of(choice), ") -> (", types(results), ")");
  }

  void write_manual(const Node& node, Ids results) {
    const Block& block = graph_.blocks[node.blocks[0]];
    FewIds locals;
    FewIds operands;
    for (const Id id : block.nodes) {
      if (graph_[id].op != Op::to_local) continue;
      locals.push_back(id);
      operands.push_back(node.operands[1 + graph_[graph_[id].operands[0]].number]);
    }
    FewIds returned;
    for (const Id id : block.results) returned.push_back(graph_[id].operands[0]);
    const auto sharding = [&](Id id) { return carried(graph_[id]); };
    add("sdy.manual_computation(", names(operands), ") in_shardings=[", each(locals, sharding),
        "] out_shardings=[", each(block.results, sharding), "] manual_axes=", carried(node), " (",
        declared(locals), ") {\n");
    write_block(block, "sdy.return", returned);
    add(indent_, "} ", node.syntax->pieces[1].text, " : (", types(operands), ") -> (",
        types(results), ")");
  }

  void write_pieces(Id id, Ids results) {
    const Node& node = graph_[id];
    for (const Piece& piece : node.syntax->pieces) {
      add(piece.text);
      switch (piece.hole) {
        case Hole::none:
          break;
        case Hole::operand:
          add(names_[node.operands[piece.number]]);
          break;
        case Hole::operand_type:
          add(type_of(node.operands[piece.number]));
          break;
        case Hole::result_type:
          add(type_of(results[piece.number]));
          break;
        case Hole::slice_sizes:
          add(listed(slice_sizes(node)));
          break;
        case Hole::padding:
          add(padding(node));
          break;
        case Hole::length:
          add(std::to_string(node.dims[piece.number]));
          break;
        case Hole::callee:
          add(symbol_for(*node.syntax->function, node.dims));
      }
    }
  }

  Sizes slice_sizes(const Node& gather) const {
    const Detail& detail = *gather.detail;
    const std::size_t rank = graph_[gather.operands[0]].dims.size();
    Sizes sizes(rank, 1);
    std::size_t next = 0;
    for (const std::int64_t d : indices(rank, joined(detail.collapsed, detail.operand_batch)))
      sizes[d] = gather.dims[detail.window[next++]];
    return sizes;
  }

  static std::string padding(const Node& node) {
    std::vector<std::string> pairs;
    for (const WindowDimension& own : window_of(node))
      pairs.push_back(fmt::format("[{}, {}]", own.low, own.high));
    return "[" + join(pairs, ", ") + "]";
  }

  const std::string& symbol_for(const ElementwiseFunction& function, Dims dims) {
    const ShapedFunction shape{function.name, {dims.begin(), dims.end()}, &function};
    const std::string symbol =
        fmt::format("{}_{}{}", function.name, module_.prefix, functions_.size());
    return functions_.try_emplace(shape, symbol).first->second;
  }

  // The operations that edits make.
  void write_new(Id id, Ids results) {
    const Node& node = graph_[id];
    const std::string operands = names(node.operands);
    switch (node.op) {
      case Op::constant:
        return add("stablehlo.constant dense<", node.text, "> : ", type_of(id));
      case Op::iota:
        return add("stablehlo.iota dim = ", listed(node.axes), " : ", type_of(id));
      case Op::barrier:
        return add("stablehlo.optimization_barrier ", operands, " : ", types(results));
      case Op::constraint:
        return add("sdy.sharding_constraint ", operands, " ", node.text, " : ", type_of(id));
      case Op::broadcast:
        add("stablehlo.broadcast_in_dim ", operands, ", dims = [", listed(node.axes), "]");
        break;
      case Op::reshape:
        add("stablehlo.reshape ", operands);
        break;
      case Op::convert:
        add("stablehlo.convert ", operands);
        break;
      case Op::slice:
        add("stablehlo.slice ", operands, " [", ranges(node), "]");
        break;
      case Op::dynamic_slice:
        add("stablehlo.dynamic_slice ", operands, ", sizes = [", listed(node.dims), "]");
        break;
      case Op::update:
        add("stablehlo.dynamic_update_slice ", operands);
        break;
      case Op::reduce:
        add("stablehlo.reduce(", names_[node.operands[0]], " init: ", names_[node.operands[1]],
            ") applies stablehlo.", node.opcode, " across dimensions = [", listed(node.axes), "]");
        break;
      case Op::pad:
        add("stablehlo.pad ", operands, pad_attributes(node));
        break;
      case Op::to_host:
      case Op::to_device:
        add("stablehlo.custom_call @annotate_device_placement(", operands,
            ") {has_side_effect = true, mhlo.frontend_attributes = {_xla_buffer_placement = \"",
            node.op == Op::to_host ? "pinned_host" : "device", "\"}}");
        break;
      default:  // elementwise; a comparison's text is `direction=LT`
        add("stablehlo.", node.opcode, " ", node.text.substr(node.text.find('=') + 1),
            node.text.empty() ? "" : ", ", operands);
    }
    add(" : (", types(node.operands), ") -> ", type_of(id));
  }

  static std::string ranges(const Node& slice) {
    std::vector<std::string> parts;
    for (const auto [start, limit, stride] : ranges_of(slice))
      parts.push_back(fmt::format("{}:{}:{}", start, limit, stride));
    return join(parts, ", ");
  }

  static std::string pad_attributes(const Node& pad) {
    Sizes low;
    Sizes high;
    Sizes interior;
    for (const WindowDimension& own : window_of(pad)) {
      low.push_back(own.low);
      high.push_back(own.high);
      interior.push_back(own.base_dilation - 1);
    }
    return fmt::format(", low = [{}], high = [{}], interior = [{}]", listed(low), listed(high),
                       listed(interior));
  }

  const Graph& graph_;
  const ModuleSyntax& module_;
  bool is_whole_;
  std::vector<std::string> names_;  // by node
  std::map<ShapedFunction, std::string> functions_;
  std::int64_t count_ = 0;
  std::string indent_ = "  ";
  std::string text_;
};

}  // namespace

std::string mlir_name(ElementType type) {
  std::string name(type.name);
  if (name == "pred") return "i1";
  if (name.starts_with('s')) return "i" + name.substr(1);
  if (name.starts_with('u')) return "ui" + name.substr(1);
  if (name.starts_with('c')) return fmt::format("complex<f{}>", type.bits / 2);
  // f8e4m3fn is f8E4M3FN.
  for (std::size_t i = 2; name.starts_with('f') && i < name.size(); ++i)
    name[i] = is_letter(name[i]) ? static_cast<char>(name[i] - 'a' + 'A') : name[i];
  return name;
}

std::string write_stablehlo(const Graph& graph, Text detail) {
  return StablehloWriter(graph, detail).run();
}

}  // namespace hbmfit::compiler
