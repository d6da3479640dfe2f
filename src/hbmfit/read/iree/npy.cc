#include "hbmfit/read/iree/npy.h"

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/text.h"
#include "hbmfit/read/iree/binary.h"
#include "hbmfit/tensor/shape.h"

namespace hbmfit {
namespace {

using iree::Header;

// In `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }`.
std::string_view field_of(std::string_view header, std::string_view key, char last) {
  const std::size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) return {};
  header = trim(header.substr(colon + 1));
  return header.substr(0, header.find(last));
}

// Gives the size of its data.
std::int64_t describe(std::string_view header, Port& port) {
  const std::string_view type = field_of(header, "descr", ',');
  const auto width = integers_in(type);
  const char kind = type.size() > 3 ? type[2] : ' ';
  if (width.size() != 1 || width[0] > 16 || !contains("biufc", {&kind, 1}))
    throw Error(fmt::format("has the type {}, which IREE does not read", printable(type)));
  if (type[1] == '>') throw Error("is big-endian, which IREE does not read");
  if (field_of(header, "fortran_order", ',') == "True")
    throw Error("is in Fortran order, which IREE does not read; save np.ascontiguousarray(a)");
  const std::string_view prefix = kind == 'u' ? "ui" : kind == 'c' ? "cf" : kind == 'i' ? "i" : "f";
  port.element = kind == 'b' ? "i1" : fmt::format("{}{}", prefix, 8 * width[0]);
  port.dims = integers_in(field_of(header, "shape", ')'));
  return checked_multiply(product(port.dims), width[0]);
}

bool has_byte(Header& file, std::int64_t offset) {
  try {
    file.bytes(offset, 1);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::vector<Port> read_npy(Stream& bytes) {
  Header file(bytes);
  std::vector<Port> arrays;
  for (std::int64_t at = 0; arrays.empty() || has_byte(file, at);) {
    if (file.bytes(at, 6) != "\x93NUMPY") Header::fail(at, "the start of an .npy array");
    const int width = file.number(at + 6, 1) == 1 ? 2 : 4;
    const std::int64_t length = file.number(at + 8, width);
    arrays.push_back({Port::Kind::tensor});
    const std::int64_t size = describe(file.bytes(at + 8 + width, length), arrays.back());
    at = checked_add(at + 8 + width + length, size);
    file.forget(at);
  }
  return arrays;
}

}  // namespace hbmfit
