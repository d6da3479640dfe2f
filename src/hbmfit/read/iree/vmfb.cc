#include <optional>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/read/iree/binary.h"
#include "hbmfit/read/iree/iree.h"
#include "hbmfit/read/iree/signatures.h"

namespace hbmfit {
namespace {

using iree::Header;

// Of the tables in bytecode_module_def.fbs, as IREE 3 has them.
// clang-format off
namespace module_field { constexpr int exports = 7, signatures = 8, rodata = 9; }
namespace export_field { constexpr int name = 0, ordinal = 1; }
namespace signature_field { constexpr int convention = 0, attributes = 1; }
namespace attribute_field { constexpr int key = 0, value = 1; }
namespace rodata_field { constexpr int embedded = 2, external_length = 4; }
// clang-format on

// The FlatBuffer has its size, its root's offset and then this. A ZIP's header may come first.
constexpr std::string_view identifier = "IREE";
constexpr std::size_t zip_header_bytes = 256;

std::size_t start_of_flatbuffer(std::string_view head) {
  const std::size_t at = head.substr(0, zip_header_bytes).find(identifier);
  const bool is_zipped = head.starts_with("PK\3\4") && contains(head.substr(0, at), "module.fb");
  if (at == std::string_view::npos || (!is_zipped && (at != 8 || !contains(head, {"\0", 1}))))
    return std::string_view::npos;
  return at - 8;
}

// Tables, strings and vectors are given by their offsets in the file.
class FlatBuffer {
 public:
  explicit FlatBuffer(Header& file) : file_(file) {}

  std::int64_t follow(std::int64_t pointer) { return pointer + file_.number(pointer, 4); }

  std::int64_t number(std::int64_t table, int field, int width) {
    const auto place = place_of(table, field);
    return place ? file_.number(*place, width) : 0;
  }

  std::int64_t length(std::int64_t table, int field) {
    const auto place = place_of(table, field);
    return place ? file_.number(follow(*place), 4) : 0;
  }

  std::string text(std::int64_t table, int field) {
    const std::int64_t count = length(table, field);
    return count == 0 ? "" : std::string(file_.bytes(follow(*place_of(table, field)) + 4, count));
  }

  std::vector<std::int64_t> tables(std::int64_t table, int field) {
    std::vector<std::int64_t> found;
    for (std::int64_t i = 0, count = length(table, field); i < count; ++i)
      found.push_back(follow(follow(*place_of(table, field)) + 4 + 4 * i));
    return found;
  }

 private:
  std::optional<std::int64_t> place_of(std::int64_t table, int field) {
    const std::int64_t directory = table - static_cast<std::int32_t>(file_.number(table, 4));
    const std::int64_t slot = 4 + std::int64_t{2} * field;
    const std::int64_t offset =
        slot < file_.number(directory, 2) ? file_.number(directory + slot, 2) : 0;
    return offset == 0 ? std::nullopt : std::optional(table + offset);
  }

  Header& file_;
};

// `0rif_r`: a reference, an i32 and an f32.
Signature from_convention(std::string_view convention) {
  Signature signature;
  for (const char letter : convention.substr(1, convention.find('_') - 1)) {
    if (letter == 'v') continue;
    Port port{.name = "input" + std::to_string(signature.inputs.size())};
    if (lower(letter) == 'i' || lower(letter) == 'f') {
      port.kind = Port::Kind::number;
      port.element = lower(letter) + std::string(letter == lower(letter) ? "32" : "64");
    }
    signature.inputs.push_back(std::move(port));
  }
  return signature;
}

IreeModule read_tables(Header& file, std::int64_t start) {
  FlatBuffer buffer(file);
  const std::int64_t root = buffer.follow(start + 4);
  IreeModule module;
  const auto signatures = buffer.tables(root, module_field::signatures);
  for (const std::int64_t exported : buffer.tables(root, module_field::exports)) {
    const std::int64_t ordinal = buffer.number(exported, export_field::ordinal, 4);
    if (ordinal >= std::ssize(signatures)) Header::fail(exported, "a function's number");
    const std::string convention = buffer.text(signatures[ordinal], signature_field::convention);
    if (!convention.starts_with('0')) Header::fail(signatures[ordinal], "a calling convention");
    Signature signature = from_convention(convention);
    for (const std::int64_t entry :
         buffer.tables(signatures[ordinal], signature_field::attributes)) {
      if (buffer.text(entry, attribute_field::key) == iree::declaration_key) {
        signature =
            iree::parse_declaration(buffer.text(entry, attribute_field::value)).value_or(signature);
      }
    }
    signature.function = buffer.text(exported, export_field::name);
    if (iree::is_entry_point(signature.function)) module.signatures.push_back(std::move(signature));
  }
  for (const std::int64_t segment : buffer.tables(root, module_field::rodata)) {
    module.stored += Bytes{buffer.length(segment, rodata_field::embedded)} +
                     Bytes{buffer.number(segment, rodata_field::external_length, 8)};
  }
  return module;
}

// Other releases number their fields otherwise, but strings are stored plainly in all.
std::vector<Signature> declarations_in(std::string_view bytes) {
  std::vector<Signature> signatures;
  for (std::size_t at = 0; (at = bytes.find("sync func @")) != std::string_view::npos;) {
    bytes.remove_prefix(at);
    const std::string_view text = bytes.substr(0, bytes.find('\0'));
    auto signature = iree::parse_declaration(text);
    if (signature && iree::is_entry_point(signature->function))
      signatures.push_back(std::move(*signature));
    bytes.remove_prefix(text.size());
  }
  return signatures;
}

}  // namespace

bool looks_like_vmfb(std::string_view head) {
  return start_of_flatbuffer(head) != std::string_view::npos;
}

IreeModule read_vmfb(Stream& bytes) {
  Header file(bytes);
  const std::size_t found = start_of_flatbuffer(file.bytes(0, zip_header_bytes));
  if (found == std::string_view::npos) Header::fail(0, "the start of a .vmfb");
  const auto start = static_cast<std::int64_t>(found);
  const std::int64_t size = file.number(start, 4);
  try {
    IreeModule module = read_tables(file, start);
    if (module.signatures.empty()) module.signatures = declarations_in(file.bytes(start, size));
    return module;
  } catch (const Error&) {
    IreeModule module{.signatures = declarations_in(file.bytes(start, size))};
    if (module.signatures.empty()) throw;
    return module;
  }
}

}  // namespace hbmfit
