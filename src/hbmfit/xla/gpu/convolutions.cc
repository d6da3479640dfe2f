// What XLA makes of convolutions for a GPU, where it takes memory.

#include <array>
#include <charconv>

#include "hbmfit/base/text.h"
#include "hbmfit/ir/attributes.h"
#include "hbmfit/ir/rewriter.h"
#include "hbmfit/xla/passes.h"

namespace hbmfit::compiler {
namespace {

// One part of `window={size=3x3 pad=0_1x0_1 lhs_dilate=2x2}`, as `count` numbers.
Sizes window_part(std::string_view window, std::string_view key, std::size_t count,
                  std::int64_t usual) {
  constexpr std::int64_t largest = 1 << 20;  // so that no product with a length overflows
  Sizes values(count, usual);
  const std::size_t start = window.find(key);
  if (start == std::string_view::npos) return values;
  const char* at = window.data() + start + key.size() - 1;
  const char* const end = window.data() + window.size();
  for (std::size_t i = 0; i < count && at != end && *at != ' '; ++i) {
    at = std::from_chars(at + 1, end, values[i]).ptr;
    values[i] = std::clamp(values[i], usual == 0 ? -largest : 1, largest);
  }
  return values;
}

// Along one spatial dimension of a convolution.
struct WindowReach {
  std::int64_t input, filter, output;  // lengths
  std::int64_t low, high;              // padding
  std::int64_t stride, input_dilation, filter_dilation;
};

std::vector<WindowReach> reaches_of(const Graph& graph, const Node& node) {
  const std::string_view window = attribute_of({.attributes = node.text}, "window").value_or("");
  const std::size_t count = node.dims.size() - 2;
  const Sizes pads = window_part(window, "pad=", 2 * count, 0);
  const Sizes strides = window_part(window, "stride=", count, 1);
  const Sizes left = window_part(window, "lhs_dilate=", count, 1);
  const Sizes right = window_part(window, "rhs_dilate=", count, 1);
  const Detail& labels = *node.detail;
  std::vector<WindowReach> reaches;
  reaches.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    reaches.push_back({graph[node.operands[0]].dims[labels.input[i + 2]],
                       graph[node.operands[1]].dims[labels.filter[i + 2]],
                       node.dims[labels.output[i + 2]], pads[2 * i], pads[2 * i + 1], strides[i],
                       left[i], right[i]});
  }
  return reaches;
}

// So long that arithmetic on its lengths might overflow.
bool is_huge(const Graph& graph, const Node& convolution) {
  const auto is_long = [](const Node& node) {
    return std::ranges::any_of(node.dims, [](std::int64_t n) { return n > std::int64_t{1} << 40; });
  };
  return is_long(convolution) || is_long(graph[convolution.operands[0]]) ||
         is_long(graph[convolution.operands[1]]);
}

// cuDNN's three kernels. XLA tells them apart in conv_rewriter.cc.
enum class Kind { forward, filter_gradient, input_gradient };

Kind kind_of(const Graph& graph, const Node& node, const std::vector<WindowReach>& reaches) {
  const auto any = [&](auto test) { return std::ranges::any_of(reaches, test); };
  const bool has_groups =
      parse_integer(attribute_of({.attributes = node.text}, "feature_group_count").value_or("1")) >
      1;
  if (any([](const WindowReach& r) { return r.stride > 1; }) || has_groups) return Kind::forward;
  const bool dilates_input = any([](const WindowReach& r) { return r.input_dilation > 1; });
  const bool dilates_filter = any([](const WindowReach& r) { return r.filter_dilation > 1; });
  const Op filter = graph[node.operands[1]].op;
  const bool is_reversed =
      filter == Op::reverse ||
      (dilates_input &&
       (filter == Op::constant || !any([](const WindowReach& r) { return r.filter > 1; })));
  if (is_reversed && !dilates_filter &&
      !any([](const WindowReach& r) { return r.low >= r.filter; }))
    return Kind::input_gradient;
  return any([](const WindowReach& r) { return r.filter > r.output; }) && !dilates_input &&
                 !any([](const WindowReach& r) { return r.low < 0; })
             ? Kind::filter_gradient
             : Kind::forward;
}

// XLA takes the smaller operand for the filter, which needs no padding. That reverses the window,
// and cuDNN can do so only in two dimensions.
bool is_swapped(const std::vector<WindowReach>& reaches) {
  return reaches.size() == 2 &&
         reaches[0].filter * reaches[1].filter > reaches[0].input * reaches[1].input;
}

std::int64_t dilated(std::int64_t length, std::int64_t dilation) {
  return length == 0 ? 0 : (length - 1) * dilation + 1;
}

// A filter's gradient may ignore up to a stride of the input's end. Only what then remains uneven
// is added.
std::int64_t uneven_padding(const WindowReach& r) {
  const std::int64_t least = r.output + (r.filter - 1) * r.filter_dilation - r.input - r.low;
  return std::abs(r.low - std::clamp(r.low, least, least + r.filter_dilation - 1));
}

// cuDNN pads both ends alike, and dilates an input only in its backward kernels. So XLA pads a
// copy. A backward kernel also gets the labels of the forward one that it belongs to.
class ConvolutionPadding : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  Id padded(Id value, Dims labels, const std::vector<WindowReach>& reaches, auto length_of) {
    const Node node = out[value];
    Sizes dims(node.dims.begin(), node.dims.end());
    double count = static_cast<double>(dims[labels[0]]) * static_cast<double>(dims[labels[1]]);
    for (std::size_t i = 0; i < reaches.size(); ++i) {
      dims[labels[i + 2]] = length_of(reaches[i]);
      count *= static_cast<double>(std::max<std::int64_t>(dims[labels[i + 2]], 1));
    }
    if (same(dims, node.dims) || count > most_elements) return value;
    return out.add(Op::pad, node.type, dims, {value});
  }

  // With the first two exchanged.
  Dims exchanged(Dims labels) {
    return out.arena().dims(joined(Sizes{labels[1], labels[0]}, labels.subspan(2)));
  }

  void rewrite(Id old) override {
    Node node = in[old];
    if (node.op != Op::convolution || is_huge(in, node)) return copy(old);
    const std::vector<WindowReach> reaches = reaches_of(in, node);
    const auto any = [&](auto test) { return std::ranges::any_of(reaches, test); };
    const Kind kind = kind_of(in, node, reaches);
    Detail labels = *node.detail;
    const std::span<Id> operands = operands_of(old);
    Id& input = operands[0];
    Id& filter = operands[1];
    if (kind == Kind::filter_gradient) {
      input = padded(input, labels.input, reaches,
                     [](const WindowReach& r) { return r.input + uneven_padding(r); });
      for (Dims* const own : {&labels.input, &labels.filter, &labels.output})
        *own = exchanged(*own);
    } else if (kind == Kind::input_gradient) {
      if (out[filter].op == Op::reverse) filter = out[filter].operands[0];
      labels.filter = exchanged(labels.filter);
    } else if (is_swapped(reaches)) {
      labels.output = exchanged(labels.output);
    } else if (any([](const WindowReach& r) { return r.low != r.high || r.input_dilation > 1; })) {
      input = padded(input, labels.input, reaches, [](const WindowReach& r) {
        return std::max<std::int64_t>(dilated(r.input, r.input_dilation) + r.low + r.high, 0);
      });
    }
    node.detail = out.arena().one(labels);
    node.operands = operands;
    now[old] = out.add(node);
  }

  static constexpr double most_elements = 0x1p50;
};

// cuDNN's forward kernel can scale its result, add a bias and one more array, and apply a ReLU.
class ConvolutionEpilogues : public Rewriter {
 public:
  explicit ConvolutionEpilogues(const Graph& graph)
      : Rewriter(graph, Merging::no), uses_(use_counts()), taken_(graph.nodes.size()) {}

 private:
  // What the call that makes a value has taken in so far.
  struct Epilogue {
    bool is_open = false;
    bool has_bias = false;
    bool has_addend = false;
  };

  bool can_take_epilogue(const Node& node) const {
    const std::int64_t groups = node.detail->groups;
    const bool is_depthwise =
        groups > 1 && in[node.operands[0]].dims[node.detail->input[1]] == groups;
    return !is_depthwise && !is_huge(in, node) &&
           kind_of(in, node, reaches_of(in, node)) == Kind::forward;
  }

  // The array that is added has a scale of its own.
  Id unscaled(Id id) const {
    const Node& node = in[id];
    if (node.op != Op::elementwise || node.opcode != "multiply") return id;
    if (uniform_value(in, node.operands[1])) return node.operands[0];
    return uniform_value(in, node.operands[0]) ? node.operands[1] : id;
  }

  // Whether it could take in this operation, whose other operand is `other`.
  bool extend(Id old, Id value, Id other) {
    Epilogue epilogue = taken_[value];
    if (!epilogue.is_open || uses_[value] != 1) return false;
    const std::string_view opcode = in[old].opcode;
    Node call = out[now[value]];
    FewIds operands(call.operands.begin(), call.operands.end());
    const Node& term = in[other];
    if (opcode == "maximum" && uniform_value(in, other) == 0) {
      epilogue.is_open = false;
    } else if (opcode == "multiply" && uniform_value(in, other) && !epilogue.has_bias &&
               !epilogue.has_addend) {
      // The scale is an attribute of the call.
    } else if (opcode == "add" && !epilogue.has_bias && term.op == Op::broadcast &&
               (term.axes.empty() || same(term.axes, call.detail->output.subspan(1, 1)))) {
      operands.push_back(now[term.operands[0]]);
      epilogue.has_bias = true;
    } else if (opcode == "add" && !epilogue.has_addend) {
      operands.push_back(now[unscaled(other)]);
      epilogue.has_addend = true;
    } else {
      return false;
    }
    call.operands = out.arena().ids(operands);
    now[old] = out.add(call);  // the call before it is left unused
    taken_[old] = epilogue;
    return true;
  }

  void rewrite(Id old) override {
    const Node& node = in[old];
    if (node.op == Op::convolution) taken_[old].is_open = can_take_epilogue(node);
    const Ids pair = node.operands;
    if (node.op != Op::elementwise || pair.size() != 2 ||
        !(extend(old, pair[0], pair[1]) || extend(old, pair[1], pair[0])))
      copy(old);
  }

  std::vector<Id> uses_;
  std::vector<Epilogue> taken_;
};

}  // namespace

Graph with_convolution_epilogues(const Graph& graph) { return ConvolutionEpilogues(graph).run(); }

Graph with_padded_convolutions(const Graph& graph) { return ConvolutionPadding(graph).run(); }

}  // namespace hbmfit::compiler
