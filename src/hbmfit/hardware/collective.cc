#include "hbmfit/hardware/collective.h"

#include <algorithm>

namespace hbmfit {
namespace {

constexpr double hop_seconds = 1e-6;

double real(std::int64_t count) { return static_cast<double>(count); }

// The share of an array that is on the other members of a group.
double others(std::int64_t members) { return real(members - 1) / real(members); }

double links_along(const Span& span) { return (span.wraps ? 2 : 1) / span.sharing; }

// Sets `result` to the different values of key(id) in a group, in rising order. It is reused, as
// there may be half a million groups.
template <typename Key>
void distinct(const DeviceOrder& group, Key key, std::vector<std::int64_t>& result) {
  result.resize(group.size());
  std::ranges::transform(group, result.begin(), key);
  std::ranges::sort(result);
  result.erase(std::ranges::unique(result).begin(), result.end());
}

// The links in the shortest stretch of an axis that holds all these coordinates.
std::int64_t reach(const std::vector<std::int64_t>& sorted, std::int64_t length, bool wraps) {
  std::int64_t least = sorted.back() - sorted.front();
  for (std::size_t i = 1; wraps && i < sorted.size(); ++i) {
    least = std::min(least, length - (sorted[i] - sorted[i - 1]));
  }
  return least;
}

std::optional<Span> span_along(const Topology& topology, const std::vector<DeviceOrder>& all,
                               std::size_t axis) {
  const std::int64_t length = topology.extents[axis];
  Span span{.axis = axis};
  std::int64_t links = 0;
  std::int64_t steps = 0;
  std::vector<std::int64_t> coordinates;
  for (const DeviceOrder& group : all) {
    distinct(group, [&](std::int64_t id) { return place_of(topology, id)[axis]; }, coordinates);
    span.chips = std::max<std::int64_t>(span.chips, std::ssize(coordinates));
    links += reach(coordinates, length, topology.wraps[axis]);
    steps += std::ssize(coordinates) - 1;
  }
  if (steps == 0) return std::nullopt;
  // Going all the way round doubles the bandwidth, but shares it with every other group.
  const double direct = real(links) / real(steps);
  const double around = real(length) / real(span.chips);
  span.wraps = topology.wraps[axis] && around / 2 < direct;
  span.sharing = span.wraps ? around : direct;
  return span;
}

AxisLinks links_on_grid(const Topology& topology, const std::vector<DeviceOrder>& all) {
  AxisLinks links{.local = std::ssize(all.front())};
  std::vector<std::int64_t> chips;
  distinct(all.front(), [&](std::int64_t id) { return id / topology.extents[core_axis]; }, chips);
  links.cores = links.local / std::ssize(chips);
  for (std::size_t axis = 0; axis < chip_axes; ++axis) {
    if (const auto span = span_along(topology, all, axis)) links.spans.push_back(*span);
  }
  return links;
}

// The group that is spread over the most hosts holds the others back.
AxisLinks links_between_hosts(std::int64_t host_devices, const std::vector<DeviceOrder>& all) {
  AxisLinks links;
  std::vector<std::int64_t> hosts;
  for (const DeviceOrder& group : all) {
    distinct(group, [&](std::int64_t id) { return id / host_devices; }, hosts);
    links.islands = std::max<std::int64_t>(links.islands, std::ssize(hosts));
  }
  links.local = ceil_divide(std::ssize(all.front()), links.islands);
  return links;
}

// One pass over a TPU's links: a gather, a scatter or an exchange.
// A gather of V bytes over n chips takes V (n - 1) / (n w L), where w is one link's speed and L is
// link_count(). An exchange takes as long as the bytes that cross the narrowest cut. Only bandwidth
// and hops count, so two orders with the same groups get the same time.
double grid_seconds(const Device& device, const AxisLinks& links, bool exchange, double bytes) {
  if (links.spans.empty()) {  // the speed between two cores is unpublished; memory's bounds it
    return bytes * others(links.local) / (exchange ? real(links.local) : 1) / device.memory_speed;
  }
  const std::int64_t chips = links.local / links.cores;
  const double link_speed = device.link_speed * real(links.cores) / real(device.devices_per_chip);
  double bisection_seconds = 0;
  double hops = 0;
  for (const Span& span : links.spans) {
    const std::int64_t half = span.chips / 2;
    const double crossing = real(half * (span.chips - half)) / real(span.chips * chips);
    bisection_seconds =
        std::max(bisection_seconds, bytes * crossing / (link_speed * links_along(span)));
    hops += span.sharing * real(span.wraps ? half : span.chips - 1);
  }
  const double ring_seconds = bytes * others(chips) / (link_speed * link_count(links.spans));
  return std::max(exchange ? bisection_seconds : ring_seconds, hops * hop_seconds);
}

double island_seconds(const Device& device, const AxisLinks& links, bool exchange, double bytes) {
  if (links.local == 1) return 0;
  if (device.backend == Backend::tpu) return grid_seconds(device, links, exchange, bytes);
  const double speed = std::min(
      device.link_speed, device.peer_speed.value_or(device.link_speed) * real(links.local - 1));
  const double sent = bytes * others(links.local) / (exchange ? real(links.local) : 1);
  return std::max(sent / speed, hop_seconds);
}

}  // namespace

AxisLinks axis_links(const Topology& topology, const MeshSizes& mesh, const DeviceOrder& order,
                     std::size_t axis, std::int64_t slices) {
  AxisLinks links{.local = mesh[axis]};
  if (mesh[axis] > 1 && topology.device != nullptr) {
    const auto all = groups(mesh, order, axis);
    links = topology.backend == Backend::tpu
                ? links_on_grid(topology, all)
                : links_between_hosts(topology.device->host_devices, all);
  }
  links.islands *= slices;
  return links;
}

double link_count(const std::vector<Span>& spans) {
  double links = 0;
  for (const Span& span : spans) links += links_along(span);
  return links;
}

std::string_view to_string(Collective collective) {
  constexpr std::array names = {"all-gather", "reduce-scatter", "all-reduce", "all-to-all"};
  return names.at(static_cast<std::size_t>(collective));
}

std::optional<double> collective_seconds(const Device& device, const AxisLinks& links,
                                         Collective collective, Bytes whole) {
  const bool exchange = collective == Collective::all_to_all;
  const double bytes = real(whole.count) / (exchange ? real(links.islands) : 1);
  double seconds = island_seconds(device, links, exchange, bytes);
  if (links.islands > 1) {
    if (!device.network_speed) return std::nullopt;
    const double speed = *device.network_speed * real(links.local) / real(device.host_devices);
    seconds += bytes * others(links.islands) / speed;
  }
  return collective == Collective::all_reduce ? 2 * seconds : seconds;
}

}  // namespace hbmfit
