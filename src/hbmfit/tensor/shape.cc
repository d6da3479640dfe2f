#include "hbmfit/tensor/shape.h"

#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/text.h"

namespace hbmfit {
namespace {

Bytes packed_size(std::int64_t elements, std::int64_t bits) {
  return Bytes{elements / 8} * bits + Bytes{ceil_divide(checked_multiply(elements % 8, bits), 8)};
}

// The first tile's extents, most minor first.
Tile padding_tile(const Shape& shape) {
  if (!shape.layout || shape.layout->tiles.empty()) return {};
  const Tile& tile = shape.layout->tiles.front();
  return {tile.rbegin(), tile.rend()};
}

Bytes sum_over(const std::vector<Shape>& shapes, Bytes (*size)(const Shape&)) {
  Bytes total;
  for (const Shape& shape : shapes) total += size(shape);
  return total;
}

}  // namespace

std::int64_t product(const std::vector<std::int64_t>& factors) {
  if (std::ranges::count(factors, 0) > 0) return 0;
  std::int64_t result = 1;
  for (const std::int64_t factor : factors) result = checked_multiply(result, factor);
  return result;
}

std::int64_t element_count(const Shape& shape) {
  if (!shape.is_tuple) return product(shape.dims);
  std::int64_t total = 0;
  for (const Shape& element : shape.elements) total = checked_add(total, element_count(element));
  return total;
}

std::int32_t array_count(const Shape& shape) {
  std::int32_t count = shape.is_tuple ? 0 : 1;
  for (const Shape& element : shape.elements) count += array_count(element);
  return count;
}

Bytes unpadded_size(const Shape& shape) {
  if (shape.is_tuple) return sum_over(shape.elements, unpadded_size);
  return packed_size(element_count(shape), shape.type.bits);
}

Bytes padded_size(const Shape& shape) {
  if (shape.is_tuple) return sum_over(shape.elements, padded_size);
  return packed_size(padded_element_count(shape), stored_bits(shape));
}

std::int64_t padded_element_count(const Shape& shape) {
  if (!shape.layout) return product(shape.dims);
  const Tile tile = padding_tile(shape);
  std::vector<std::int64_t> sizes;
  for (const std::int64_t index : minor_to_major(shape)) sizes.push_back(shape.dims[index]);
  sizes.resize(std::max(sizes.size(), tile.size()), 1);
  for (std::size_t i = tile.size(); i-- > 0;) {
    if (tile[i] != merged_dimension) {
      sizes[i] = round_up(sizes[i], tile[i]);
    } else if (i > 0) {
      sizes[i - 1] = checked_multiply(sizes[i - 1], sizes[i]);
      sizes[i] = 1;
    }
  }
  return round_up(product(sizes), shape.layout->tail_multiple);
}

std::int64_t stored_bits(const Shape& shape) {
  const bool packed = shape.layout && shape.layout->element_bits;
  return packed ? *shape.layout->element_bits : round_up(shape.type.bits, 8);
}

std::vector<std::int64_t> minor_to_major(const Shape& shape) {
  if (shape.layout) return shape.layout->minor_to_major;
  std::vector<std::int64_t> order;
  for (auto index = std::ssize(shape.dims); index-- > 0;) order.push_back(index);
  return order;
}

std::vector<PaddedDimension> padded_dimensions(const Shape& shape) {
  const Tile tile = padding_tile(shape);
  const auto order = minor_to_major(shape);
  if (std::ranges::count(tile, merged_dimension) > 0) return {};
  std::vector<PaddedDimension> result;
  for (std::size_t i = 0; i < std::min(tile.size(), order.size()); ++i) {
    const std::int64_t size = shape.dims[order[i]];
    const std::int64_t padded = round_up(size, tile[i]);
    if (padded > size) {
      result.push_back({.index = order[i], .size = size, .padded = padded, .multiple = tile[i]});
    }
  }
  std::ranges::stable_sort(result, {}, [](const PaddedDimension& dimension) {
    return -ratio({dimension.padded}, {dimension.size});
  });
  return result;
}

std::optional<PaddedDimension> most_padded_dimension(const Shape& shape) {
  const auto all = padded_dimensions(shape);
  return all.empty() ? std::nullopt : std::optional(all.front());
}

std::string to_string(const Shape& shape) {
  if (!shape.is_tuple) return fmt::format("{}[{}]", shape.type.name, join(shape.dims, ","));
  std::vector<std::string> elements;
  elements.reserve(shape.elements.size());
  for (const Shape& element : shape.elements) elements.push_back(to_string(element));
  return fmt::format("({})", join(elements, ", "));
}

}  // namespace hbmfit
