#include <array>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/limits.h"
#include "hbmfit/base/text.h"
#include "hbmfit/hlo/attribute_text.h"
#include "hbmfit/ir/attributes.h"
#include "hbmfit/ir/builder.h"
#include "hbmfit/ir/import.h"
#include "hbmfit/ir/text.h"

namespace hbmfit::compiler {
namespace {

// The items of "(a, b)" or "{a,b}", or else the one item "a".
std::vector<std::string_view> items_of(std::string_view list) {
  if (list.size() >= 2 && (list[0] == '(' || list[0] == '{'))
    list = list.substr(1, list.size() - 2);
  std::vector<std::string_view> items;
  while (!trim(list).empty()) {
    const std::size_t end = find_outside_brackets(list, 0, ",");
    items.push_back(trim(list.substr(0, end)));
    list.remove_prefix(std::min(end + 1, list.size()));
  }
  return items;
}

std::vector<Id> numbers_of(std::string_view list) {
  std::vector<Id> numbers;
  for (const std::string_view item : items_of(list)) {
    const auto number = parse_integer(item);
    if (!number) throw Error(fmt::format("'{}' is no number", printable(item)));
    numbers.push_back(static_cast<Id>(*number));
  }
  return numbers;
}

// Takes the text up to the first of `stops` that is outside all brackets off the line.
std::string_view take_until(std::string_view& line, std::string_view stops) {
  const std::size_t end = find_outside_brackets(line, 0, stops);
  const std::string_view taken = line.substr(0, end);
  line = trim(line.substr(std::min(end + 1, line.size())));
  return taken;
}

class GraphParser {
 public:
  explicit GraphParser(std::string_view text) : out_(Graph{}, Merging::no) {
    lines_ = split(out_.arena().text(text), '\n');
  }

  Graph run() {
    try {
      const Instruction header{.attributes = peek().starts_with("graph ") ? take().substr(6) : ""};
      read_block(0);
      if (!peek().empty()) throw Error(fmt::format("'{}' follows the end", printable(take())));
      read_signature(header);
    } catch (const Error& error) {
      throw Error(fmt::format("line {}: {}", next_, error.what()));
    }
    return out_.finish();
  }

 private:
  // The next line that is not empty, without its comment.
  std::string_view peek() {
    for (; next_ < lines_.size(); ++next_) {
      const std::string_view line = trim(lines_[next_].substr(0, lines_[next_].find("  # ")));
      if (!line.empty()) return line;
    }
    return {};
  }

  std::string_view take() {
    const std::string_view line = peek();
    if (line.empty()) throw Error("the text ends inside a block");
    ++next_;
    return line;
  }

  void read_signature(const Instruction& header) {
    const auto list = [&](const char* key) {
      return numbers_of(attribute_of(header, key).value_or(""));
    };
    Signature& signature = out_.graph().signature;
    for (const Id size : list("mesh")) signature.mesh.sizes.push_back(size);
    signature.devices = product(signature.mesh.sizes);
    signature.aliases = list("aliases");
    signature.aliases.resize(out_.graph().blocks[0].results.size(), no_id);
    for (const Id is_donor : list("donors")) signature.donors.push_back(is_donor != 0);
    signature.donors.resize(out_.graph().blocks[0].parameters.size());
  }

  std::vector<Id> values_called(std::string_view names) const {
    std::vector<Id> values;
    for (const std::string_view name : items_of(names)) {
      const auto found = values_.find(name);
      if (found == values_.end()) throw Error(fmt::format("nothing is called {}", printable(name)));
      values.push_back(found->second);
    }
    return values;
  }

  Id read_block(int depth) {
    if (depth > limits::nesting) throw Error("blocks nest too deeply");
    const Id number = out_.open_block();
    while (!peek().starts_with("return")) read_node(take(), depth);
    out_.close_block(values_called(trim(take().substr(6))));
    return number;
  }

  // "f32[8,4]", or "f32[8,4]@host".
  Node read_array(std::string_view text) {
    const auto type = find_element_type(text.substr(0, text.find('[')));
    if (!type || !contains(text, "["))
      throw Error(fmt::format("'{}' is no array", printable(text)));
    const Dims dims = out_.arena().dims(integers_in(text.substr(text.find('['))));
    check_size(dims);
    return {.op = Op::element, .on_host = text.ends_with("@host"), .type = *type, .dims = dims};
  }

  const Spec* read_spec(const Instruction& attributes) {
    const auto list = attribute_of(attributes, "split");
    if (!list) return nullptr;
    std::vector<AxisPart> parts;
    for (const std::string_view item : items_of(*list)) {
      std::vector<std::int64_t> n = integers_in(item);
      if (n.size() == 2) n.insert(n.end(), {1, 0});
      if (n.size() != 4) throw Error("a split is dimension:axis, or that and :before:size");
      if (!std::in_range<Id>(n[0]) || !std::in_range<Id>(n[1]))
        throw Error("a split's dimension or axis is too large");
      parts.push_back({static_cast<Id>(n[0]), static_cast<Id>(n[1]), n[2], n[3]});
    }
    return out_.arena().one(Spec{out_.arena().keep<AxisPart>(parts),
                                 static_cast<std::uint64_t>(number(attributes, "open")),
                                 static_cast<std::uint32_t>(number(attributes, "manual"))});
  }

  static std::int64_t number(const Instruction& attributes, std::string_view key) {
    return parse_integer(attribute_of(attributes, key).value_or("")).value_or(0);
  }

  // Takes from the text what the printer adds to HLO's own attributes.
  void read_attributes_of(Node& node, std::string_view text) {
    const Instruction attributes{.attributes = text};
    node.opcode = attribute_of(attributes, "opcode").value_or(node.opcode);
    node.across = static_cast<std::uint32_t>(number(attributes, "across"));
    node.spec = read_spec(attributes);
    std::vector<std::string> kept;
    while (!text.empty()) {
      const auto [key, value] = next_attribute(text);
      constexpr std::array added = {"opcode", "across", "split",     "open",
                                    "manual", "trips",  "overwrites"};
      if (std::ranges::count(added, key) == 0) kept.push_back(fmt::format("{}={}", key, value));
    }
    node.text = *texts_.insert(out_.arena().text(join(kept, ", "))).first;
    read_attributes(node, out_.arena());
    if (attribute_of(attributes, "trips"))
      node.detail = out_.arena().one(Detail{.trips = number(attributes, "trips")});
  }

  // What is inside a fusion stays in the graph, but in no block.
  void read_blocks(Node& node, int depth) {
    std::vector<Id> blocks;
    while (peek() == "{") {
      take();
      blocks.push_back(read_block(depth + 1));
      if (take() != "}") throw Error("expected } after a block's results");
    }
    if (node.op != Op::fusion) {
      node.blocks = out_.arena().ids(blocks);
      return;
    }
    std::vector<Block>& all = out_.graph().blocks;
    if (blocks.size() != 1 || blocks[0] + 1 != std::ssize(all))
      throw Error("a fusion has one block");
    node.detail = out_.arena().one(Detail{.members = out_.arena().ids(all.back().nodes),
                                          .roots = out_.arena().ids(all.back().results),
                                          .inputs = node.operands});
    all.pop_back();
  }

  void read_node(std::string_view line, int depth) {
    const bool has_elements = line.starts_with('(');
    const std::vector<std::string_view> names = items_of(take_until(line, " "));
    if (take_until(line, " ") != "=") throw Error("expected NAME = TYPE OPERATION(OPERANDS)");
    std::vector<Node> results;
    for (const std::string_view array : items_of(take_until(line, " ")))
      results.push_back(read_array(array));
    const std::string_view call = take_until(line, ",");
    const std::string_view name = call.substr(0, call.find('('));
    if (results.empty() || results.size() != names.size())
      throw Error("expected a type for each name");
    const std::vector<Id> overwritten =
        numbers_of(attribute_of({.attributes = line}, "overwrites").value_or(""));
    for (std::size_t i = 0; i < std::min(results.size(), overwritten.size()); ++i)
      results[i].overwrites = overwritten[i];

    const auto* const row = std::ranges::find(all_operations, name, &OpInfo::name);
    const bool is_elementwise = row == all_operations.end();
    if (is_elementwise ? op_called(name) != Op::elementwise
                       : row->op == Op::element || row->op == Op::elementwise)
      throw Error(fmt::format("'{}' is no operation", printable(name)));
    Node node = results[0];
    node.op = is_elementwise ? Op::elementwise : row->op;
    node.opcode = is_elementwise ? name : row->opcode;
    std::vector<Id> operands = values_called(call.substr(name.size()));
    if (node.op == Op::done && !operands.empty()) operands[0] = owner_of(out_.graph(), operands[0]);
    node.operands = out_.arena().ids(operands);
    node.source = out_.arena().one(Source{names[0].substr(names[0].starts_with('%') ? 1 : 0)});
    read_attributes_of(node, line);
    read_blocks(node, depth);

    if (has_elements) node.overwrites = no_id;
    const Id id = node.op == Op::parameter ? out_.parameter(node)
                  : has_elements           ? out_.add(node, results)
                                           : out_.add(node);
    if (std::ssize(names) != result_count(out_[id])) throw Error("a parameter is one array");
    for (Id i = 0; i < std::ssize(names); ++i) values_[names[i]] = result_of(out_.graph(), id, i);
  }

  Builder out_;
  std::vector<std::string_view> lines_;
  std::size_t next_ = 0;
  std::unordered_map<std::string_view, Id> values_;
  std::unordered_set<std::string_view> texts_;  // like slices are told by their text's address
};

}  // namespace

Graph parse_graph(std::string_view text) { return GraphParser(text).run(); }

}  // namespace hbmfit::compiler
