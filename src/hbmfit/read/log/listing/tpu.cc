// tpu-info. One table has the chips and their holders, another each device's memory, and only their
// order relates the two.

#include <algorithm>
#include <utility>

#include "hbmfit/base/text.h"
#include "hbmfit/read/log/listing/entry.h"

namespace hbmfit::log {
namespace {

struct Chip {
  std::string path;
  std::string type;
  std::vector<std::int64_t> holders;
  std::string command{};
};

struct Tables {
  std::size_t row = 0;
  std::vector<Chip> chips;
  std::vector<ListedDevice> devices;
};

void append_entries(Tables tables, Entries& entries) {
  auto& [row, chips, devices] = tables;
  // A chip of v2, v3 or 7x is two devices. A paste that stops early has fewer.
  const auto each = chips.empty() ? 1
                                  : std::max<std::int64_t>(
                                        ceil_divide(std::ssize(devices), std::ssize(chips)), 1);
  const bool is_cut = !devices.empty() && devices.size() < chips.size() * each;
  for (std::size_t i = devices.size(); i < chips.size() * each; ++i) {
    const auto last = i == 0 ? std::nullopt : parse_integer(devices.back().index);
    devices.push_back({.index = std::to_string(last.value_or(-1) + 1)});
  }
  for (std::size_t i = 0; i < devices.size(); ++i) {
    const Chip chip = chips.empty() ? Chip() : chips[i / each];
    devices[i].name = chip.type;
    devices[i].address = chip.path;
    entries.push_back({row, Tool::tpu_info, devices[i]});
    if (is_cut) entries.back().note = "The table of memory stops before the last chip.";
    for (const std::int64_t pid : chip.holders) {
      entries.push_back(
          {row,
           Tool::tpu_info,
           {},
           {{.pid = pid, .device_index = devices[i].index, .command = chip.command}}});
    }
  }
}

std::optional<Chip> chip_in(std::string_view text) {
  const auto chip =
      groups_of(text, R"(^(/dev/(?:accel|vfio/)\d+) ((?i:TPU)\S*(?: [a-z]\w*)*) \d\b ?([\d, ]*))");
  if (chip.empty()) return std::nullopt;
  return Chip{chip[1], chip[2], integers_in(chip[3])};
}

// A row of --process.
std::optional<Chip> holder_in(std::string_view text) {
  const auto row = groups_of(text, R"(^(/dev/(?:accel|vfio/)\d+) (\d+|None|N/A) (\S.*))");
  if (row.empty()) return std::nullopt;
  return Chip{row[1], {}, integers_in(row[2]), listed_name(row[3])};
}

}  // namespace

void read_tpu_tables(const Lines& lines, Entries& entries) {
  Tables tables;
  bool in_usage = false;
  const auto start_if = [&](bool is_repeat, std::size_t row) {
    if (is_repeat) append_entries(std::exchange(tables, {}), entries);
    if (tables.chips.empty() && tables.devices.empty()) tables.row = row;
  };
  for (std::size_t row = 0; row < lines.size(); ++row) {
    const std::string& text = lines[row].text;
    if (!is_digit(text.front()))
      in_usage = contains_any(lower(text), {"hbm usage", "memory usage"});
    if (auto chip = chip_in(text)) {
      start_if(std::ranges::count(tables.chips, chip->path, &Chip::path) > 0, row);
      tables.chips.push_back(std::move(*chip));
    } else if (auto holder = lines[row].is_boxed ? holder_in(text) : std::nullopt) {
      start_if(false, row);
      const auto known = std::ranges::find(tables.chips, holder->path, &Chip::path);
      if (known != tables.chips.end()) {
        known->command = holder->command;
      } else {
        tables.chips.push_back(std::move(*holder));
      }
    } else if (const auto use = groups_of(
                   text, R"(^(\d{1,6}) (?:([\d.]+ GiB) / ([\d.]+ GiB)|N/A)( [\d.]+%| N/A)?$)");
               !use.empty() && (in_usage || (use[4].ends_with('%') && !use[2].empty()))) {
      start_if(std::ranges::count(tables.devices, use[1], &ListedDevice::index) > 0, row);
      tables.devices.push_back(
          {.index = use[1], .total = listed_size(use[3]), .used = listed_size(use[2])});
    }
    constexpr std::size_t most_on_a_host = 256;
    if (tables.chips.size() + tables.devices.size() > most_on_a_host) start_if(true, row);
  }
  append_entries(std::move(tables), entries);
}

}  // namespace hbmfit::log
