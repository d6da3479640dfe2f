#include <algorithm>

#include <nlohmann/json.hpp>

#include "hbmfit/report/json/history_keys.h"
#include "hbmfit/report/json/keys.h"

namespace hbmfit {
namespace json {
namespace {

using Json = nlohmann::ordered_json;

// The `io` of keys.h that writes one object. What is unknown is null or left out, never 0.
class ObjectWriter {
 public:
  static constexpr bool reads = false;

  Json take() { return std::move(json_); }
  void be_null() { json_ = nullptr; }
  static bool has(const char* /*key*/, bool is_written = true) { return is_written; }

  void operator()(const char* key, const auto& value, Bounds /*bounds*/ = {}) {
    json_[key] = json_of(value);
  }
  void required(const char* key, const auto& value) { (*this)(key, value); }

  void if_any(const char* key, const auto& value) {
    Json own = json_of(value);
    // To the JSON library, no string is empty.
    const bool blank = own.is_string() ? own.get_ref<const std::string&>().empty() : own.empty();
    if (!blank && own != Json(false)) json_[key] = std::move(own);
  }

  void one_of(const char* key, std::size_t index, std::size_t /*count*/, auto name_at) {
    json_[key] = name_at(index);
  }

  void object(const char* key, auto keys_of) {
    ObjectWriter inner;
    keys_of(inner);
    json_[key] = inner.take();
  }

  void other_counts(const char* /*beside*/, const auto& counts) {
    for (const auto& [key, count] : counts) json_[key] = count;
  }

 private:
  static Json json_of(Bytes size) { return size.count; }
  static Json json_of(const Shape& shape) { return to_string(shape); }
  static Json json_of(const Device* device) {
    return device != nullptr ? Json(device->kind) : Json();
  }

  static Json json_of(const Mesh& mesh) {
    Json sizes = Json::object();
    for (std::size_t axis = 0; axis < mesh.sizes.size(); ++axis)
      sizes[axis_name(mesh, axis)] = mesh.sizes[axis];
    return sizes;
  }

  template <typename T>
  static Json json_of(const std::optional<T>& value) {
    return value ? json_of(*value) : Json();
  }

  template <typename T>
  static Json json_of(const std::vector<T>& values) {
    Json list = Json::array();
    for (const T& value : values) list.push_back(json_of(value));
    return list;
  }

  template <typename T>
  static Json json_of(const T& value) {
    if constexpr (std::is_enum_v<T>) {
      // A verdict is never null.
      if constexpr (requires { requires T::unknown == T{}; }) {
        if (value == T::unknown) return nullptr;
      }
      return to_string(value);
    } else if constexpr (std::is_arithmetic_v<T> || std::is_convertible_v<T, std::string_view>) {
      return value;
    } else {
      ObjectWriter writer;
      keys(writer, value);
      return writer.take();
    }
  }

  Json json_ = Json::object();
};

// With an `indent` of -1, on one line.
std::string text_of(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// Adds the key `history` to the text of a report. Each of its keys takes one line, since with a
// line for each number it would bury the rest.
void append_history(const History& history, std::string& report) {
  ObjectWriter io;
  keys(io, history);
  const Json parts = io.take();
  std::vector<std::string> lines;
  for (const auto& [key, part] : parts.items())
    lines.push_back("    \"" + key + "\": " + text_of(part, -1));
  report.insert(report.rfind("\n}"), ",\n  \"history\": {\n" + join(lines, ",\n") + "\n  }");
}

}  // namespace

StoredProfile stored(const Profile& profile, std::optional<std::size_t> top) {
  StoredProfile own{.capacity = profile.capacity, .gap = profile.gap, .batch = profile.batch};
  if (profile.is_whole) own.timeline = profile.timeline;
  if (profile.program) {
    own.memory = {*profile.program, low_of(*profile.program), high_of(*profile.program)};
    for (const auto& [role, bytes] : rows_of(profile)) {
      const bool is_inferred = std::ranges::any_of(profile.buffers, [row = role](const Buffer& b) {
        return b.role == row && b.basis == Basis::estimated;
      });
      own.memory->rows.push_back({role, bytes, is_inferred ? Basis::estimated : Basis::derived});
    }
  }
  for (const Buffer& buffer : profile.uncounted) own.listed.push_back({buffer, true});
  for (const Buffer& buffer : profile.buffers) {
    if (buffer.listed) {
      own.listed.push_back({buffer});
    } else {
      own.unlisted.push_back(buffer);
    }
  }
  std::ranges::stable_sort(own.listed, std::greater(), &Buffer::bytes);
  own.listed.resize(std::min(own.listed.size(), top.value_or(SIZE_MAX)));
  return own;
}

}  // namespace json

std::string report_json(const Report& report, const View& view) {
  json::StoredProfile profile = json::stored(report.profile, view.top);
  // Those failures' capacity is not the device's, and a set-up has a batch of its own.
  const FailureKind kind = report.evidence.failure.kind;
  if (kind == FailureKind::kernel_scratch || kind == FailureKind::host) profile.capacity.reset();
  if (report.setup) profile.batch.reset();

  json::ObjectWriter io;
  io("schema", report_schema);
  json::report_keys(io, report, profile);
  if (std::optional<IreeNeed> iree = report.iree) {
    const auto mark = [capacity = report.profile.capacity](IreeStretch& stretch) {
      stretch.fullest = capacity ? first_dispatch_past(stretch, *capacity) : std::nullopt;
    };
    mark(iree->load);
    std::ranges::for_each(iree->calls, mark);
    io("iree", iree);
  }
  if (!view.by.empty())
    io("breakdown", breakdown_of(report.profile, view.by, view.top.value_or(SIZE_MAX)));
  std::string text = json::text_of(io.take(), 2) + '\n';

  // It has a row for every buffer, so a report that is cut to the largest goes without.
  const bool is_cut = view.top && *view.top < json::stored(report.profile).listed.size();
  if (!is_cut && report.saved_history) {
    json::append_history(*report.saved_history, text);
  } else if (!is_cut && !report.profile.stays.empty()) {
    json::append_history(history_of(report.profile), text);
  }
  return text;
}

}  // namespace hbmfit
