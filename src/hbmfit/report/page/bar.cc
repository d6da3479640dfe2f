#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/report/page/parts.h"

namespace hbmfit::page {
namespace {

struct Segment {
  std::string_view paint;  // a class of the style sheet
  std::string label;
  Bytes bytes;
  bool is_role = false;  // so its buffers are in the table
};

std::vector<Segment> role_segments(const Profile& profile) {
  std::vector<Segment> segments;
  for (const auto& [role, bytes] : rows_of(profile))
    segments.push_back({to_string(role), std::string(name_of(role)), bytes, true});
  return segments;
}

// What was there when the request came, and then the request.
std::vector<Segment> device_segments(const Profile& profile) {
  std::vector<Segment> segments;
  for (const bool is_request : {false, true}) {
    for (const Buffer& buffer : profile.buffers) {
      if ((buffer.origin == Origin::request) != is_request) continue;
      const std::string_view paint = is_request                         ? "request"
                                     : buffer.origin == Origin::foreign ? "foreign"
                                                                        : to_string(buffer.role);
      const bool says_so = !is_request || contains(buffer.meaning, "refused");
      segments.push_back(
          {paint,
           says_so ? buffer.meaning
                   : std::string(trim("the request: " +
                                      (buffer.listed ? shape_with_axes(buffer) : buffer.meaning))),
           total_of(buffer)});
    }
  }
  return segments;
}

std::vector<Segment> segments_of(const Report& report) {
  const Profile& profile = report.profile;
  if (profile.program || !report.evidence.failure.buffers.empty()) return role_segments(profile);
  // A small request alone would make the device look empty.
  if (profile.buffers.size() < 2 && (!profile.capacity || total_of(profile) < *profile.capacity))
    return {};
  return device_segments(profile);
}

Bytes constants_of(const Profile& profile) {
  return profile.program ? profile.program->constants.value_or(Bytes{}) : Bytes{};
}

// Roles too small to see become one line.
std::vector<Segment> with_slivers_joined(std::vector<Segment> segments, Bytes total) {
  const auto is_sliver = [&](const Segment& s) { return s.is_role && s.bytes < total / 500; };
  if (std::ranges::count_if(segments, is_sliver) < 2) return segments;
  Segment rest{"foreign", "all else", {}};
  for (const Segment& segment : segments) {
    if (is_sliver(segment)) rest.bytes += segment.bytes;
  }
  std::erase_if(segments, is_sliver);
  segments.push_back(rest);
  return segments;
}

// The stretch of a segment on which its name may stand, from the segment's own start.
struct Face {
  Bytes offset;
  Bytes width;
};

// The mark at `limit` must not cross a name, so in a segment that it cuts, the name takes one side:
// the left, unless that is cramped and the right is wider.
Face face_of(Bytes start, Bytes bytes, Bytes full, std::optional<Bytes> limit) {
  if (!limit || *limit <= start || *limit >= start + bytes) return {{}, bytes};
  const Bytes left = *limit - start;
  return left >= std::min(bytes - left, full / 3) ? Face{{}, left} : Face{left, bytes - left};
}

// The style sheet shows a name only where its face is wide enough.
std::string strip(const std::vector<Segment>& segments, Bytes full,
                  std::optional<Bytes> limit = {}) {
  std::string html;
  Bytes start;
  for (const auto& [paint, label, bytes, is_role] : segments) {
    const Face face = face_of(start, bytes, full, limit);
    start += bytes;
    html += fmt::format(
        R"(<i class="paint {0}" style="width:{1}" title="{2}: {3}">)"
        R"(<span class="face" style="margin-left:{4};width:{5}"><span>{2}</span></span></i>)",
        paint, extent(ratio(bytes, full)), escaped(label), to_string(bytes),
        extent(ratio(face.offset, bytes)), extent(ratio(face.width, bytes)));
  }
  return fmt::format(R"(<div class="strip">{}</div>)", html);
}

// Names the largest segment above the bar. Its box is as wide as that segment's face, by which the
// style sheet shows it only when the face has no room for the name.
std::string name_of_largest(const std::vector<Segment>& segments, Bytes full,
                            std::optional<Bytes> limit) {
  const auto largest = std::ranges::max_element(segments, {}, &Segment::bytes);
  Bytes start;
  for (auto earlier = segments.begin(); earlier != largest; ++earlier) start += earlier->bytes;
  return fmt::format(
      R"(<div id="largest" style="width:{}"><p><i class="swatch paint {}"></i>largest part: {}</p></div>)",
      extent(ratio(face_of(start, largest->bytes, full, limit).width, full)), largest->paint,
      escaped(largest->label));
}

}  // namespace

std::string role_strip(const Profile& profile, Bytes full) {
  return strip(role_segments(profile), full);
}

std::string capacity_bar(const Report& report) {
  const Profile& profile = report.profile;
  std::vector<Segment> segments = segments_of(report);
  if (segments.empty() || total_of(profile) == Bytes{}) return {};
  const Bytes constants = constants_of(profile);
  if (constants > Bytes{}) segments.push_back({"foreign", "constants", constants});
  const Bytes total = total_of(profile);
  const Bytes low = profile.program ? low_of(*profile.program) : total;
  const Bytes high = profile.program ? high_of(*profile.program) : total;
  const Bytes full = std::max(high + constants, profile.capacity.value_or(Bytes{}));

  std::string above;
  std::string marks;
  if (profile.capacity) {
    const double place = ratio(*profile.capacity, full);
    above = caption("capacity", place, "capacity " + size(*profile.capacity));
    marks = fmt::format(R"(<i class="beyond" style="left:{}"></i>)", extent(place));
  }
  std::string below;
  if (profile.program) {
    const bool has_range = profile.program->basis == Basis::estimated && low < high;
    if (has_range) {
      marks += fmt::format(R"(<i class="range" style="left:{};width:{}"></i>)",
                           extent(ratio(low + constants, full)), extent(ratio(high - low, full)));
    }
    below = caption("need", ratio(total + constants, full),
                    has_range ? fmt::format("needs about {}, between {} and {}", size(total),
                                            size(low), size(high))
                              : "needs " + size(total));
  }
  const std::optional<Remedy>& remedy = report.diagnosis.remedy;
  if (remedy && remedy->total && profile.gap_is_all && profile.program) {
    const double place = ratio(*remedy->total, full);
    below +=
        fmt::format(R"(<div class="strip remedy"><i style="width:{}"></i></div>)", extent(place)) +
        caption("remedied", place, "with the remedy, about " + size(*remedy->total));
  }
  return fmt::format(R"({}<figure id="bar">{}<div class="track">{}{}</div>{}</figure>)",
                     name_of_largest(segments, full, profile.capacity), above,
                     strip(segments, full, profile.capacity), marks, below);
}

std::string memory_key(const Report& report) {
  const Profile& profile = report.profile;
  std::string rows;
  const std::vector<Segment> segments = with_slivers_joined(segments_of(report), total_of(profile));
  for (const auto& [paint, label, bytes, is_role] : segments) {
    rows += fmt::format(
        R"(<tr{}><th scope="row"><i class="swatch paint {}"></i><span>{}</span></th><td>{}</td><td>{}</td></tr>)"
        "\n",
        is_role ? fmt::format(R"( data-role="{}")", paint) : "", paint, escaped(label), size(bytes),
        segments.front().is_role ? percent(ratio(bytes, total_of(profile)))
        : profile.capacity       ? percent(ratio(bytes, *profile.capacity))
                                 : "");
  }
  if (rows.empty()) return {};
  std::vector<std::string> others;
  const auto mention = [&](std::optional<Bytes> bytes, std::string_view what) {
    if (bytes > total_of(profile) / 1000)
      others.push_back(fmt::format("{} {}", size(*bytes), what));
  };
  if (profile.program) {
    mention(profile.program->constants, "of constants");
    mention(profile.program->host, "on the host");
    mention(profile.program->on_chip, "on the chip");
  } else {
    mention(stated(report.evidence.failure, Quantity::free), "free");
  }
  return fmt::format(R"(<table class="key"><tbody>{}</tbody></table>{})", rows,
                     others.empty() ? ""
                                    : fmt::format(R"(<p class="faint">Besides: {}.</p>)",
                                                  join_words(others, "and")));
}

}  // namespace hbmfit::page
