#include "hbmfit/read/safetensors/safetensors.h"

#include <algorithm>
#include <array>
#include <limits>
#include <set>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hbmfit/base/error.h"
#include "hbmfit/base/limits.h"
#include "hbmfit/base/text.h"

namespace hbmfit {
namespace {

using Json = nlohmann::json;

constexpr std::size_t length_bytes = 8;
constexpr std::uint64_t longest_header = 100'000'000;  // the format's own limit

std::uint64_t header_length(std::string_view head) {
  std::uint64_t length = 0;
  for (std::size_t i = length_bytes; i-- > 0;)
    length = length << 8U | static_cast<unsigned char>(head[i]);
  return length;
}

ElementType type_named(const std::string& name) {
  constexpr auto others = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"BOOL", "pred"},
      {"F8_E4M3", "f8e4m3fn"},
      {"F8_E4M3FNUZ", "f8e4m3fnuz"},
      {"F8_E5M2", "f8e5m2"},
      {"F8_E5M2FNUZ", "f8e5m2fnuz"},
      {"F8_E8M0", "f8e8m0fnu"},
      {"F6_E2M3", "f6e2m3fn"},
      {"F6_E3M2", "f6e3m2fn"},
      {"F4", "f4e2m1fn"},
  });
  std::string spelling = lower(name);
  for (const auto& [theirs, ours] : others) {
    if (name == theirs) spelling = ours;
  }
  if (const auto type = find_element_type(spelling)) return *type;
  throw Error(fmt::format("has the unknown dtype '{}'", printable(name)));
}

std::vector<std::int64_t> counts_in(const Json& entry, const char* key) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() &&
           item.get<std::uint64_t>() <= std::uint64_t{std::numeric_limits<std::int64_t>::max()};
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > limits::rank ||
      !std::all_of(list->begin(), list->end(), is_count)) {
    throw Error(fmt::format("has no '{}' that is a list of whole numbers", key));
  }
  return list->get<std::vector<std::int64_t>>();
}

StoredWeight weight_of(const std::string& name, const Json& entry) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) throw Error("has no 'dtype'");
  const Shape shape{type_named(dtype->get<std::string>()), counts_in(entry, "shape")};
  const std::vector<std::int64_t> offsets = counts_in(entry, "data_offsets");
  const Bytes bytes{ceil_divide(checked_multiply(element_count(shape), shape.type.bits), 8)};
  if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes.count) {
    throw Error(fmt::format("is {}, which takes {} bytes, but its 'data_offsets' are [{}]",
                            to_string(shape), bytes.count, join(offsets, ", ")));
  }
  return {name, shape, bytes};
}

}  // namespace

bool looks_like_safetensors(std::string_view head) {
  return head.size() > length_bytes && head[length_bytes] == '{' && header_length(head) >= 2 &&
         header_length(head) <= longest_header;
}

Inventory read_safetensors(Stream& stream) {
  std::string header(length_bytes + 1, '\0');
  if (stream.read(header) != header.size() || !looks_like_safetensors(header))
    throw Error("is not a safetensors file: it does not start with the length of a JSON header");
  const std::size_t length = header_length(header);
  header.assign(length, '{');
  if (const std::size_t got = 1 + stream.read(std::span(header).subspan(1)); got != length)
    throw Error(fmt::format("ends {} bytes into a header of {}", got, length));
  const Json entries = Json::parse(header, nullptr, false);
  if (!entries.is_object()) throw Error("has a safetensors header that is not valid JSON");
  Inventory inventory;
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    if (entry.key() == "__metadata__") continue;
    try {
      inventory.weights.push_back(weight_of(entry.key(), entry.value()));
    } catch (const Error& error) {
      throw Error(fmt::format("the weight '{}' {}", printable(entry.key()), error.what()));
    }
  }
  return inventory;
}

std::vector<std::string> shards_named_in(std::string_view index) {
  const Json json = Json::parse(index, nullptr, false);
  const auto map = json.find("weight_map");
  if (map == json.end()) return {};
  std::set<std::string> shards;
  for (const Json& shard : *map) {
    if (shard.is_string()) shards.insert(shard.get<std::string>());
  }
  return {shards.begin(), shards.end()};
}

}  // namespace hbmfit
