#include "hbmfit/report/json/saved_report.h"

#include <algorithm>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/framing.h"
#include "hbmfit/base/secrets.h"
#include "hbmfit/report/json/history_keys.h"
#include "hbmfit/report/json/json_value.h"
#include "hbmfit/report/json/keys.h"
#include "hbmfit/tensor/hlo_shape.h"

namespace hbmfit {
namespace json {
namespace {

constexpr auto newer = "a name that this release knows (a newer one may have written it)";

// The index of the value's text among `count` names.
std::size_t index_of(const JsonValue& value, std::size_t count, auto name_at) {
  const std::string text = value.text();
  for (std::size_t i = 0; i < count; ++i) {
    if (name_at(i) == text) return i;
  }
  value.fail(newer);
}

// The `io` of keys.h that reads one object. What is absent is empty, false or unknown.
class ObjectReader {
 public:
  static constexpr bool reads = true;

  explicit ObjectReader(JsonValue json) : json_(std::move(json)) {}

  void be_null() const {}
  bool has(const char* key, bool /*is_written*/ = true) const {
    return static_cast<bool>(json_[key]);
  }
  [[noreturn]] void fail(const char* key, std::string_view expected) const {
    json_[key].fail(expected);
  }

  void operator()(const char* key, auto& value, Bounds bounds = {}) const {
    read(json_[key], value, bounds);
  }
  void if_any(const char* key, auto& value) const { (*this)(key, value); }
  void required(const char* key, auto& value) const { read(json_[key].required(), value, {}); }

  void one_of(const char* key, std::size_t& index, std::size_t count, auto name_at) const {
    index = index_of(json_[key], count, name_at);
  }

  void object(const char* key, auto keys_of) const {
    ObjectReader inner(json_[key]);
    keys_of(inner);
  }

  void other_counts(const char* beside, auto& counts) const {
    for (const std::string& key : json_.keys()) {
      if (key != beside) counts.emplace_back(key, json_[key].integer());
    }
  }

 private:
  static void read(const JsonValue& json, std::string& text, Bounds /*bounds*/) {
    text = json.text();
  }
  static void read(const JsonValue& json, std::string_view& text, Bounds /*bounds*/) {
    text = json.lasting_text();
  }
  static void read(const JsonValue& json, bool& flag, Bounds /*bounds*/) { flag = json.flag(); }
  static void read(const JsonValue& json, Bytes& size, Bounds bounds) {
    read(json, size.count, bounds);
  }
  static void read(const JsonValue& json, double& number, Bounds bounds) {
    number = bounds.least < 0 ? json.difference() : json.amount();
  }

  static void read(const JsonValue& json, Shape& shape, Bounds /*bounds*/) {
    const std::string text = json.text();
    try {
      shape = parse_hlo_shape(text);
    } catch (const Error&) {
      json.fail("a shape");
    }
  }

  static void read(const JsonValue& json, const Device*& device, Bounds /*bounds*/) {
    device = json ? find_device(json.text()) : nullptr;
    if (json && device == nullptr) json.fail(newer);
  }

  static void read(const JsonValue& json, Mesh& mesh, Bounds /*bounds*/) {
    std::int64_t devices = 1;
    bool has_names = false;  // JSON calls the axes of a mesh that has none "axis0" and so on
    for (const std::string& axis : json.keys()) {
      has_names |= axis != fmt::format("axis{}", mesh.names.size());
      mesh.names.push_back(axis);
      mesh.sizes.push_back(json[axis].integer(1, limits::devices / devices));
      devices *= mesh.sizes.back();
    }
    if (!has_names) mesh.names.clear();
  }

  template <typename T>
  static void read(const JsonValue& json, std::optional<T>& value, Bounds bounds) {
    value.reset();
    if (json) read(json, value.emplace(T{}), bounds);
  }

  template <typename T>
  static void read(const JsonValue& json, std::vector<T>& values, Bounds bounds) {
    for (const JsonValue& item : json.items())
      read(std::is_pointer_v<T> ? item.required() : item, values.emplace_back(), bounds);
  }

  template <typename T>
  static void read(const JsonValue& json, T& value, Bounds bounds) {
    if constexpr (std::is_enum_v<T>) {
      // Null stands for the first enumerator, which is `unknown` where there is one.
      const auto name_at = [](std::size_t i) { return to_string(static_cast<T>(i)); };
      value = json ? static_cast<T>(
                         index_of(json, static_cast<std::size_t>(last_of(value)) + 1, name_at))
                   : T{};
    } else if constexpr (std::is_integral_v<T>) {
      value = static_cast<T>(json.integer(bounds.least, bounds.most));
    } else {
      ObjectReader reader(json);
      keys(reader, value);
    }
  }

  JsonValue json_;
};

// The rows rule. A report may list only its largest buffers, so what a row has beyond them becomes
// one more; and the first reports did not mark those outside the total, which no row has room for.
void fit_to_rows(const std::vector<StoredProfile::Row>& rows, Profile& profile) {
  std::map<Role, Bytes> room;
  for (const auto& row : rows) room[row.role] += row.bytes;
  for (Buffer& buffer : std::exchange(profile.buffers, {})) {
    const bool has_room = total_of(buffer) <= room[buffer.role] && buffer.operation != "constant";
    if (has_room) room[buffer.role] = room[buffer.role] - total_of(buffer);
    (has_room ? profile.buffers : profile.uncounted).push_back(std::move(buffer));
  }
  for (const auto& row : rows) {
    const Bytes rest = std::exchange(room[row.role], {});
    if (rest == Bytes{}) continue;
    profile.buffers.push_back({.role = row.role,
                               .bytes = rest,
                               .meaning = "not listed in the saved report",
                               .basis = std::max(row.basis, Basis::derived)});
  }
  if (total_of(profile) != profile.program->total)
    throw Error("memory.rows: expected rows that sum to total_bytes");
}

}  // namespace

Profile restored(StoredProfile stored, bool is_predicted) {
  Profile profile;
  profile.is_predicted = is_predicted;
  profile.capacity = stored.capacity;
  profile.gap = stored.gap;
  profile.batch = stored.batch;
  profile.is_whole = stored.timeline.has_value();
  profile.timeline = stored.timeline.value_or(Timeline());
  for (StoredProfile::Listed& buffer : stored.listed) {
    buffer.listed = true;
    (buffer.is_outside_total ? profile.uncounted : profile.buffers)
        .push_back(static_cast<Buffer&&>(buffer));
  }
  std::ranges::move(stored.unlisted, std::back_inserter(profile.buffers));
  if (!stored.memory) return profile;

  ProgramTotals& totals = profile.program.emplace(stored.memory->totals);
  const Bytes under = totals.total - stored.memory->low;
  const Bytes over = stored.memory->high - totals.total;
  totals.slack = is_predicted ? Bytes{} : std::min(under, over);
  totals.under = under - totals.slack;
  totals.over = over - totals.slack;
  if (total_of(profile) != totals.total) fit_to_rows(stored.memory->rows, profile);
  return profile;
}

}  // namespace json

namespace {

bool gap_is_all(const Report& report) {
  const auto& remedy = report.diagnosis.remedy;
  if (remedy && remedy->verdict != Verdict::does_not_fit)
    return remedy->verdict != Verdict::unknown;
  return report.profile.is_whole || report.evidence.failure.kind == FailureKind::compile;
}

Report report_in(const JsonValue& document) {
  if (const std::int64_t schema = document["schema"].integer(1); schema > report_schema) {
    throw Error(fmt::format(
        "is a report of schema {}, and this hbmfit reads up to schema {}; open it with a newer one",
        schema, report_schema));
  }
  Report report;
  json::StoredProfile profile;
  json::ObjectReader io(document);
  json::report_keys(io, report, profile);
  report.evidence.framework = report.framework;
  report.profile = json::restored(std::move(profile), report.setup.has_value());
  if (!report.modules.empty()) report.profile.name = report.modules.front().name;
  report.profile.gap_is_all = gap_is_all(report);
  io.if_any("iree", report.iree);
  io.if_any("history", report.saved_history);
  return report;
}

}  // namespace

SavedReport read_saved_report(std::string text) {
  unframe_json(text);
  text = masked_json(text);  // an earlier release may have saved secrets
  return {report_in(JsonValue::parse(text)), std::string(trim(text)) + '\n'};
}

}  // namespace hbmfit
