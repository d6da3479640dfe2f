#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/report/mesh_outline.h"
#include "hbmfit/report/page.h"
#include "hbmfit/report/page/html.h"

namespace hbmfit {
namespace page {
namespace {

// Of one axis: further rings are left out.
constexpr std::size_t most_stops = 1024;
constexpr std::size_t longest_ring = 4096;
constexpr std::size_t largest_slice = 16384;
constexpr std::size_t most_crossings = 16;  // from plane to plane: more would hide the picture

struct Point {
  std::int64_t x = 0;
  std::int64_t y = 0;
};

// Planes of chips, side by side in bands. GPUs have one plane, with a row for each host.
class Floor {
 public:
  static constexpr std::int64_t cell = 40;  // pixels from a chip to the next

  explicit Floor(const Topology& topology) : topology_(topology), extents_(topology.extents) {
    if (topology.backend != Backend::tpu) {
      const std::int64_t devices = device_count(topology);
      const std::int64_t per_host = topology.device != nullptr ? topology.device->host_devices : 8;
      const std::int64_t hosts = ceil_divide(devices, per_host);
      extents_ = {std::min(devices, per_host), std::min(hosts, hosts_in_plane),
                  ceil_divide(hosts, hosts_in_plane), 1};
    }
    chip_width_ = cell + (extents_[core_axis] - 1) * core_pitch;
    per_band_ = std::clamp<std::int64_t>(widest / plane_width(), 1, extents_[2]);
    per_band_ = ceil_divide(extents_[2], ceil_divide(extents_[2], per_band_));
  }

  std::int64_t width() const { return per_band_ * plane_width(); }
  std::int64_t height() const { return ceil_divide(extents_[2], per_band_) * plane_height(); }

  Extents place(std::int64_t id) const {
    if (topology_.backend == Backend::tpu) return place_of(topology_, id);
    const std::int64_t host = id / extents_[0];
    return {id % extents_[0], host % extents_[1], host / extents_[1], 0};
  }

  Point centre(const Extents& at) const {
    const Point corner = corner_of(at[2]);
    return {corner.x + at[0] * chip_width_ + at[core_axis] * core_pitch + cell / 2,
            corner.y + at[1] * cell + cell / 2};
  }

  std::string planes() const {
    std::string svg;
    for (std::int64_t z = 0; z < extents_[2]; ++z) {
      const Point corner = corner_of(z);
      svg += fmt::format(R"(<rect class="plane" x="{}" y="{}" width="{}" height="{}" rx="8"/>)",
                         corner.x, corner.y, extents_[0] * chip_width_, extents_[1] * cell);
      if (topology_.backend == Backend::tpu && extents_[2] > 1) {
        svg += fmt::format(R"(<text class="title" x="{}" y="{}">z = {}</text>)", corner.x + 4,
                           corner.y - 6, z);
      }
    }
    return svg;
  }

 private:
  // In pixels, but for the last.
  static constexpr std::int64_t core_pitch = 28;
  static constexpr std::int64_t margin = 24;
  static constexpr std::int64_t widest = 1060;
  static constexpr std::int64_t hosts_in_plane = 8;

  std::int64_t plane_width() const { return extents_[0] * chip_width_ + margin; }
  std::int64_t plane_height() const { return extents_[1] * cell + margin + margin / 2; }
  Point corner_of(std::int64_t z) const {
    return {z % per_band_ * plane_width() + margin / 2, z / per_band_ * plane_height() + margin};
  }

  const Topology& topology_;
  Extents extents_;
  std::int64_t chip_width_ = 0;
  std::int64_t per_band_ = 1;
};

// Neighbours are joined by a line, and others by an arc that clears the chips between them.
std::string ring_svg(const Floor& floor, const DeviceOrder& ring, std::size_t number) {
  std::string near;
  std::string far;
  std::string stops;
  std::vector<std::string> crossings;
  for (std::size_t stop = 0; stop < ring.size(); ++stop) {
    const Extents from = floor.place(ring[stop]);
    const Extents to = floor.place(ring[(stop + 1) % ring.size()]);
    const Point a = floor.centre(from);
    const Point b = floor.centre(to);
    stops += fmt::format(
        R"(<g data-device="{0}"><title>device {0}</title><circle cx="{1}" cy="{2}" r="11"/><text x="{1}" y="{2}">{3}</text></g>)",
        ring[stop], a.x, a.y, stop);
    if (ring.size() == 2 && stop == 1) continue;
    if (from[2] == to[2] && std::abs(a.x - b.x) + std::abs(a.y - b.y) <= Floor::cell) {
      near += fmt::format("M{} {}L{} {}", a.x, a.y, b.x, b.y);
      continue;
    }
    const double bend = 38 / std::hypot(b.x - a.x, b.y - a.y);
    (from[2] == to[2] ? far : crossings.emplace_back()) += fmt::format(
        "M{} {}Q{} {} {} {}", a.x, a.y,
        (a.x + b.x) / 2 + std::llround(bend * static_cast<double>(b.y - a.y)),
        (a.y + b.y) / 2 - std::llround(bend * static_cast<double>(b.x - a.x)), b.x, b.y);
  }
  if (crossings.size() <= most_crossings) far += join(crossings, "");
  return fmt::format(R"(<g class="ring{}{}"><path d="{}"/><path class="far" d="{}"/>{}</g>)"
                     "\n",
                     number == 0 ? " chosen" : "", ring.size() > 1000 ? " long" : "", near, far,
                     stops);
}

Part axis_part(const MeshReport& report, std::size_t axis) {
  const auto length = static_cast<std::size_t>(report.mesh.sizes[axis]);
  const std::string name = axis_name(report.mesh, axis);
  const std::string id = fmt::format("axis-{}", axis);
  if (length == 1) return {};
  if (length > longest_ring || report.order.size() > largest_slice)
    return part(id, {}, name, "<p>Its rings are too large, or too many, to draw.</p>");
  const Floor floor(report.topology);
  const std::vector<DeviceOrder> rings = groups(report.mesh.sizes, report.order, axis);
  const std::size_t drawn = std::clamp<std::size_t>(most_stops / length, 1, rings.size());
  std::string svg = floor.planes();
  for (std::size_t ring = 0; ring < drawn; ++ring) svg += ring_svg(floor, rings[ring], ring);

  const std::string chooser =
      drawn == 1
          ? ""
          : fmt::format(
                R"(<label class="scripted">Ring <input type="number" min="1" max="{}" value="1"></label>)",
                drawn);
  return part(
      id, {}, fmt::format("{}: {} of {}", name, count_of(std::ssize(rings), "ring"), length),
      fmt::format(
          R"(<div class="rings"><div class="controls">{0}<span class="faint">{1}; stops are numbered in the ring's order. An arc passes over devices, or between panels where such steps are few.{2}{3}</span></div>)"
          R"(<div class="scroll" tabindex="0"><svg width="{4}" height="{5}" viewBox="0 0 {4} {5}" role="img" aria-label="The rings of {6}">{7}</svg></div></div>)",
          chooser,
          report.topology.backend == Backend::tpu ? "x runs across and y down"
                                                  : "Each row is a host",
          drawn < rings.size() ? fmt::format(" Only the first {} drawn.",
                                             drawn == 1 ? "is" : fmt::format("{} are", drawn))
                               : "",
          report.dcn[axis] > 1 ? " This is one slice; the axis goes on over the network." : "",
          floor.width(), floor.height(), escaped(name), svg));
}

std::string costs_of(const MeshOutline& outline) {
  if (outline.table.empty()) return {};
  std::string rows;
  for (const TableRow& row : outline.table) {
    rows += "<tr>";
    for (const std::string& cell : row)
      rows += fmt::format("<{}>{}", &row == &outline.table.front() ? "th" : "td", escaped(cell));
  }
  return fmt::format(
      R"(<p>{}</p><div class="scroll" tabindex="0"><table>{}</table></div><p class="faint">{}</p>)",
      prose(outline.comparison), rows, prose(outline.key));
}

std::string page_of(const MeshReport& report) {
  const MeshOutline outline = outline_of(report, {});
  const Section frameworks{
      "What the frameworks do",
      {},
      {{"JAX:", outline.jax.front(), {outline.jax.begin() + 1, outline.jax.end()}},
       {"PyTorch/XLA:", outline.torch_xla}}};
  std::vector<Part> parts = {
      opening({.headline = outline.mesh, .main_cause = outline.hardware},
              report.jax.refusal ? badge("bad", "JAX refuses it") : badge("good", "JAX accepts it"),
              ""),
      part_for(frameworks, "frameworks", true),
      part("costs", "Costs", "What each axis costs", costs_of(outline))};
  std::string axes;
  for (std::size_t axis = 0; axis < report.mesh.sizes.size(); ++axis)
    axes += axis_part(report, axis).html;
  if (!axes.empty())
    parts.push_back(
        {"rings", "Rings", fmt::format(R"(<div class="axes" id="rings">{}</div>)", axes)});
  std::string code;
  for (const std::string_view line : split(outline.code, '\n'))
    code.append(line.substr(std::min<std::size_t>(line.size(), 2))).append("\n");
  parts.push_back(part("code", "Code", "To use this order", snippet(code)));
  return document(outline.mesh, parts);
}

}  // namespace
}  // namespace page

std::string mesh_html(const MeshReport& report) { return page::page_of(report); }

}  // namespace hbmfit
