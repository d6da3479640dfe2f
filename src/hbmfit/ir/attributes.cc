#include "hbmfit/ir/attributes.h"

#include <array>
#include <string>
#include <unordered_map>

#include "hbmfit/base/decimal.h"
#include "hbmfit/base/text.h"
#include "hbmfit/hlo/attribute_text.h"
#include "hbmfit/hlo/spelling.h"
#include "hbmfit/ir/annotations.h"

namespace hbmfit::compiler {
namespace {

using Table = std::unordered_map<std::string_view, Op>;

Op op_of_target(const Instruction& instruction, std::string_view target) {
  static const Table table = {{"MoveToHost", Op::to_host},  {"MoveToDevice", Op::to_device},
                              {"TopK", Op::top_k},          {"mhlo.topk", Op::top_k},
                              {"ApproxTopK", Op::top_k},    {"mhlo.erf", Op::elementwise},
                              {"mhlo.tan", Op::elementwise}};
  if (target == "annotate_device_placement") {
    const auto place = frontend_attribute(instruction, "_xla_buffer_placement").value_or("");
    return contains(place, "host") ? Op::to_host : Op::to_device;
  }
  const auto found = table.find(target);
  return found == table.end() ? Op::kernel : found->second;
}

std::string_view attribute(const Node& node, std::string_view key) {
  return attribute_of({.attributes = node.text}, key).value_or("");
}

std::optional<double> parse_number(std::string_view text) {
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  return parse_decimal(text);
}

// "b01f" with `b` and `f` gives the places of b, f, 0 and 1.
Sizes labelled(std::string_view labels, char first, char second) {
  Sizes places;
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const char label = i == 0 ? first : i == 1 ? second : static_cast<char>('0' + i - 2);
    places.push_back(static_cast<std::int64_t>(labels.find(label)));
  }
  return places;
}

void read_labels(std::string_view text, Arena& arena, Detail& detail) {
  const std::size_t low = text.find('_');
  const std::size_t arrow = text.find("->");
  if (low >= arrow || arrow == std::string_view::npos) return;
  detail.input = arena.dims(labelled(text.substr(0, low), 'b', 'f'));
  detail.filter = arena.dims(labelled(text.substr(low + 1, arrow - low - 1), 'o', 'i'));
  detail.output = arena.dims(labelled(text.substr(arrow + 2), 'b', 'f'));
}

// `{size=1x3x3x1 stride=...}`: the node's axes are those along which the window reaches.
void read_window(std::string_view text, Arena& arena, Node& node, Detail& detail) {
  text.remove_prefix(std::min(text.find("size="), text.size()));
  const std::vector<std::int64_t> sizes = integers_in(text.substr(0, text.find(' ')));
  Sizes axes;
  for (std::int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i] > 1) axes.push_back(i);
  }
  node.axes = arena.dims(axes);
  detail.window_size = product(sizes);
}

Dims Detail::* list_called(std::string_view key) {
  static const auto lists = [] {
    // A scatter has other keys than a gather for the same lists.
    std::unordered_map<std::string_view, Dims Detail::*> all = {
        {"update_window_dims", &Detail::window},
        {"inserted_window_dims", &Detail::collapsed},
        {"scatter_dims_to_operand_dims", &Detail::indexed},
        {"input_batching_dims", &Detail::operand_batch},
        {"scatter_indices_batching_dims", &Detail::index_batch}};
    all.insert(listed_attributes().begin(), listed_attributes().end());
    return all;
  }();
  const auto found = lists.find(key);
  return found == lists.end() ? nullptr : found->second;
}

}  // namespace

std::span<const std::pair<std::string_view, Dims Detail::*>> listed_attributes() {
  static constexpr auto lists = std::to_array<std::pair<std::string_view, Dims Detail::*>>({
      {"lhs_batch_dims", &Detail::lhs_batch},
      {"rhs_batch_dims", &Detail::rhs_batch},
      {"lhs_contracting_dims", &Detail::lhs_contracting},
      {"rhs_contracting_dims", &Detail::rhs_contracting},
      {"lhs_ragged_dims", &Detail::lhs_ragged},
      {"rhs_group_dims", &Detail::rhs_group},
      {"input_dims", &Detail::input},
      {"filter_dims", &Detail::filter},
      {"output_dims", &Detail::output},
      {"offset_dims", &Detail::window},
      {"collapsed_slice_dims", &Detail::collapsed},
      {"start_index_map", &Detail::indexed},
      {"operand_batching_dims", &Detail::operand_batch},
      {"start_indices_batching_dims", &Detail::index_batch},
  });
  return lists;
}

Node read_operation(const Program& program, const Instruction& instruction, Arena& arena) {
  Node node{.op = op_called(instruction.opcode),
            .opcode = instruction.opcode,
            .text = instruction.attributes};
  if (has_trait(node.op, trait::structural | trait::only_compiled)) node.op = Op::kernel;
  if (instruction.opcode == "custom-call") {
    node.op =
        op_of_target(instruction, attribute_of(instruction, "custom_call_target").value_or(""));
  }
  if (node.op == Op::reduce || node.op == Op::reduce_window || node.op == Op::scatter) {
    for (const Id callee : instruction.callees)
      node.opcode = instruction_at(program, {callee, program.computations[callee].root}).opcode;
  }
  read_attributes(node, arena);
  return node;
}

void read_attributes(Node& node, Arena& arena) {
  Detail detail;
  for (std::string_view rest = node.text; !rest.empty();) {
    const auto [key, value] = next_attribute(rest);
    if (key == "dimensions" || key == "iota_dimension" || key == "fft_length")
      node.axes = arena.dims(integers_in(value));
    if (!has_trait(node.op, trait::has_detail)) continue;
    if (const auto list = list_called(key)) detail.*list = arena.dims(integers_in(value));
    if (key == "literal") detail.value = parse_number(value);
    if (key == "index_vector_dim") detail.index_vector = parse_integer(value).value_or(0);
    if (key.ends_with("_group_count"))
      detail.groups = std::max(detail.groups, parse_integer(value).value_or(1));
    if (key == "dim_labels") read_labels(value, arena, detail);
    if (key == "window") read_window(value, arena, node, detail);
    if (key == "is_stable") detail.is_stable = value == "true";
    if (key == "custom_call_has_side_effect") detail.has_effects = value == "true";
  }
  if (node.op == Op::kernel) {
    const Instruction instruction{.opcode = node.opcode, .attributes = node.text};
    detail.rule = frontend_attribute(instruction, "xla.sdy.sharding_rule").value_or("");
    detail.flops = parse_number(frontend_attribute(instruction, "flops").value_or("")).value_or(0);
    detail.has_effects |= instruction.opcode == "outfeed" || instruction.opcode == "send";
  }
  if (has_trait(node.op, trait::has_detail)) node.detail = arena.one(detail);
  if (node.op == Op::convert || node.op == Op::broadcast || node.op == Op::iota)
    node.opcode = node.text = {};
}

std::vector<SliceRange> ranges_of(const Node& slice) {
  std::vector<SliceRange> ranges;
  for (const std::string_view text :
       split(attribute_of({.attributes = slice.text}, "slice").value_or(""), ',')) {
    const std::vector<std::int64_t> numbers = integers_in(text);
    if (numbers.size() < 2) return {};
    ranges.push_back({numbers[0], numbers[1], numbers.size() > 2 ? numbers[2] : 1});
  }
  return ranges.size() == slice.dims.size() ? ranges : std::vector<SliceRange>();
}

std::string slice_text(std::span<const SliceRange> ranges) {
  std::vector<std::string> parts;
  for (const auto [start, limit, stride] : ranges)
    parts.push_back("[" + join(std::vector{start, limit, stride}, ":") + "]");
  return "slice={" + join(parts, ", ") + "}";
}

std::vector<WindowDimension> window_of(const Node& node) {
  std::vector<WindowDimension> window(node.dims.size() - (node.op == Op::convolution ? 2 : 0));
  // `1_1x0_-2` has these fields of each dimension in turn.
  const auto read = [&](std::string_view list,
                        std::initializer_list<std::int64_t WindowDimension::*> fields) {
    const std::vector<std::string_view> items = split(list, 'x');
    for (std::size_t d = 0; d < std::min(items.size(), window.size()); ++d) {
      const std::vector<std::string_view> numbers = split(items[d], '_');
      for (std::size_t i = 0; i < std::min(numbers.size(), fields.size()); ++i) {
        const auto field = std::span(fields)[i];
        window[d].*field = parse_integer(numbers[i]).value_or(window[d].*field);
        if (i == 2) ++window[d].base_dilation;
      }
    }
  };
  using W = WindowDimension;
  const Instruction instruction{.attributes = node.text};
  if (node.op == Op::pad)
    read(attribute_of(instruction, "padding").value_or(""), {&W::low, &W::high, &W::base_dilation});
  const std::string_view text = attribute_of(instruction, "window").value_or("{}");
  for (const std::string_view item : split(text.substr(1, text.size() - 2), ' ')) {
    const std::string_view list = item.substr(item.find('=') + 1);
    if (item.starts_with("size=")) read(list, {&W::size});
    if (item.starts_with("stride=")) read(list, {&W::stride});
    if (item.starts_with("pad=")) read(list, {&W::low, &W::high});
    if (item.starts_with("lhs_dilate=")) read(list, {&W::base_dilation});
    if (item.starts_with("rhs_dilate=")) read(list, {&W::dilation});
  }
  return window;
}

std::string with_padding(const Node& node, std::span<const WindowDimension> window) {
  std::vector<std::int64_t> low;
  std::vector<std::int64_t> high;
  std::vector<std::int64_t> interior;
  for (const WindowDimension& own : window) {
    low.push_back(own.low);
    high.push_back(own.high);
    if (node.op == Op::pad) interior.push_back(own.base_dilation - 1);
  }
  if (node.op == Op::pad) return "padding=" + padding_text(low, high, interior);
  std::string text(node.text);
  const std::size_t end = text.find('}', text.find("window={"));
  const std::size_t start = std::min(text.find(" pad="), end);
  const std::size_t after = std::min(text.find(' ', start + 1), end);
  return text.replace(start, after - start, " pad=" + padding_text(low, high, {}));
}

bool has_result_per_group(const Detail& ragged) {
  return ragged.rhs_group.empty() &&
         (ragged.lhs_ragged.empty() || !has(ragged.lhs_batch, ragged.lhs_ragged[0]));
}

std::string_view direction_of(const Node& compare) { return attribute(compare, "direction"); }

std::string_view algorithm_of(const Node& product) { return attribute(product, "algorithm"); }

bool asks_for_precision(const Node& product) {
  return contains(attribute(product, "operand_precision"), "high");
}

std::string_view replica_groups_of(const Node& collective) {
  return attribute(collective, "replica_groups");
}

}  // namespace hbmfit::compiler
