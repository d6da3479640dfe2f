#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hbmfit/evidence/listing.h"
#include "hbmfit/read/log/listing/lines.h"

// Each layout has a reader, which gives what it finds as entries. listing.cc puts them together.
namespace hbmfit::log {

enum class Tool { nvidia_smi, rocm_smi, amd_smi, tpu_info };

// With neither a device nor a process, it says only that processes are listed.
struct Entry {
  std::size_t row = 0;  // a place among the lines
  Tool tool = Tool::nvidia_smi;
  std::optional<ListedDevice> device{};
  std::optional<ListedProcess> process{};  // its device_index may be a UUID or an address
  std::string_view note{};
};

using Lines = std::vector<PastedLine>;
using Entries = std::vector<Entry>;

void read_nvidia_table(const Lines& lines, Entries& entries);
void read_nvidia_query(const Lines& lines, Entries& entries);  // -q, as text or XML
void read_amd_table(const Lines& lines, Entries& entries);
void read_amd_fields(const Lines& lines, Entries& entries);  // both tools', as text or JSON
void read_tpu_tables(const Lines& lines, Entries& entries);
void read_csv(const Lines& lines, Entries& entries);
void read_columns(const Lines& lines, Entries& entries);  // under a heading, between blanks

// The groups of the first match of an RE2 pattern, from 0; none if it does not match. The pattern
// is a literal, in which {size} stands for a size with its unit.
std::vector<std::string> groups_of(std::string_view text, const char* pattern);

// "512 MiB", or "512" in the unit given. Nothing for "N/A", and for what no device has.
std::optional<Bytes> listed_size(std::string_view text, std::string_view unit = "");

// "37" or "37%", as 0.37.
std::optional<double> listed_share(std::string_view text);

// Empty for "N/A" and the like.
std::string listed_name(std::string_view text);

// A label's letters, digits and per cent signs, in lower case and without the unit in its brackets:
// "memory.used [MiB]" is "memoryused".
std::string key_of(std::string_view label);

// `label: value`, in text, JSON or XML. A heading has no value.
struct Field {
  std::string key;
  std::string value;
  std::size_t row = 0;
};
std::vector<Field> fields_in(const Lines& lines);

// What amd-smi, rocm-smi and nvidia-smi's CSV call a device's properties. Gives whether the key is
// one of them.
bool set_property(ListedDevice& device, std::string_view key, std::string_view value);

}  // namespace hbmfit::log
