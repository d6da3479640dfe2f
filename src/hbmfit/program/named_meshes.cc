#include "hbmfit/program/named_meshes.h"

#include <fmt/core.h>

#include "hbmfit/base/text.h"

namespace hbmfit {

std::vector<NamedMesh> meshes_in(std::string_view text) {
  constexpr std::string_view opening = " = #sdy.mesh<";
  std::vector<NamedMesh> meshes;
  for (std::size_t at = 0; (at = text.find(opening)) != std::string_view::npos;) {
    const std::string_view lead = text.substr(0, at);
    text.remove_prefix(at + opening.size());
    const std::string_view axes = text.substr(0, text.find('>'));
    meshes.push_back(
        {std::string(lead.substr(lead.find_last_of("{ ") + 1)), parse_shardy_mesh(axes)});
    text.remove_prefix(axes.size());
  }
  return meshes;
}

std::string meshes_text(const std::vector<NamedMesh>& meshes) {
  std::vector<std::string> entries;
  for (const auto& [name, mesh] : meshes) {
    std::vector<std::string> axes;
    axes.reserve(mesh.sizes.size());
    for (std::size_t i = 0; i < mesh.sizes.size(); ++i)
      axes.push_back(fmt::format("\"{}\"={}", axis_name(mesh, i), mesh.sizes[i]));
    entries.push_back(fmt::format("{} = #sdy.mesh<[{}]>", name, join(axes, ", ")));
  }
  return "{" + join(entries, ", ") + "}";
}

}  // namespace hbmfit
