#include "hbmfit/evidence/graphs.h"

#include <algorithm>
#include <map>

#include "hbmfit/base/text.h"
#include "hbmfit/read/log/context.h"
#include "hbmfit/read/log/phrase.h"

namespace hbmfit::log {
namespace {

constexpr std::size_t one_block = 1200;  // of PT_XLA_DEBUG's, in flat bytes

std::vector<std::int64_t> counts_of(Passage log, std::string_view phrase) {
  std::vector<std::int64_t> counts;
  for (const Match& match : find_all(log, phrase)) {
    if (const auto count = integer_in(match, "count")) counts.push_back(*count);
  }
  return counts;
}

// Counters only rise, so one that falls belongs to a new run.
void add_reading(Graphs& graphs, Graphs::Reading reading) {
  if (!graphs.readings.empty() && (reading.steps < graphs.readings.back().steps ||
                                   reading.compilations < graphs.readings.back().compilations))
    graphs.readings.clear();
  graphs.readings.push_back(reading);
}

void read_metrics(Passage log, Graphs& graphs) {
  const auto compilations = counts_of(log, R"(metric: compiletime totalsamples: (?P<count>\d+))");
  const auto steps = counts_of(log, R"(counter: markstep value: (?P<count>\d+))");
  // A report from before the first step or the first compilation lacks that figure.
  for (std::size_t left = std::min(steps.size(), compilations.size()); left > 0; --left)
    add_reading(graphs, {steps[steps.size() - left], compilations[compilations.size() - left]});
  if (steps.empty() && !compilations.empty()) {
    // A short report does not count steps, but each runs a graph at least.
    const auto runs =
        counts_of(log, R"(metric: execute (?:replicated)? time totalsamples: (?P<count>\d+))");
    graphs.readings = {{runs.empty() ? 0 : runs.back(), compilations.back()}};
  }

  std::map<std::string, Graphs::Fallback> latest;
  for (const Match& match :
       find_all(log, R"(counter: (?P<operation>aten::[\w.]+?) value: (?P<count>\d+))")) {
    const std::string operation = token_of(*capture(match, "operation"));
    latest[operation] = {operation, integer_in(match, "count").value_or(0), line_of(match.span)};
  }
  for (auto& [operation, fallback] : latest) {
    if (operation == "aten::_local_scalar_dense") {
      graphs.value_reads = fallback.count;
    } else {
      graphs.fallbacks.push_back(std::move(fallback));
    }
  }
  std::ranges::stable_sort(graphs.fallbacks, std::greater(), &Graphs::Fallback::count);
}

// The innermost frame that is not a library's, of the block that starts here.
std::string place_in(Passage block) {
  const std::string_view source = source_of(block);
  const std::size_t frames = source.find("Triggered Execution");
  if (frames == std::string_view::npos) return {};
  for (std::string_view line : split(source.substr(frames), '\n')) {
    if (contains_any(line, {"-----", "====="})) break;
    const std::size_t label = line.find("Analysis:");
    const std::size_t open = line.find(" (");
    if (label == std::string_view::npos || open == std::string_view::npos || open < label ||
        contains_any(line, {"-packages/", "/torch_xla/", "/torch/"}))
      continue;
    const std::size_t function = line.find(':', label) + 1;
    const std::string_view file = trim(line.substr(open + 2));
    return std::string(trim(line.substr(function, open - function))) + " (" +
           std::string(file.substr(file.rfind('/') + 1));
  }
  return {};
}

void read_causes(Passage log, Graphs& graphs) {
  const auto compiled = find_all(log, "compilation analysis: compilation cause");
  const auto executed = find_all(log, "execution analysis: execution cause");
  Graphs counted;
  std::map<std::string, std::int64_t> places;
  // At level 1 only compilations are reported.
  for (const Match& run : executed.empty() ? compiled : executed) {
    constexpr std::size_t cause_line = 100;
    if (contains(flat_of(after(run.span, log, cause_line)), "accesstensorvalue")) {
      ++graphs.early_runs;
      ++places[place_in(after(run.span, log, one_block))];
    } else if (!executed.empty()) {
      const auto later = std::ranges::lower_bound(compiled, run.span.begin, {},
                                                  [](const Match& m) { return m.span.begin; });
      counted.readings.push_back({std::ssize(counted.readings) + 1, later - compiled.begin()});
    }
  }
  if (counted.readings.empty() && !compiled.empty()) counted.readings = {{0, std::ssize(compiled)}};
  if (graphs.readings.size() < counted.readings.size()) graphs.readings = counted.readings;
  if (!places.empty())
    graphs.early_place =
        std::ranges::max_element(places, {}, [](const auto& place) { return place.second; })->first;
}

void read_sizes(Passage log, Graphs& graphs) {
  for (const Match& start : find_all(log, "graph input size: {size}")) {
    constexpr std::size_t four_rows = 260;
    const auto size = [](const std::optional<Match>& match) {
      const auto figure = match ? size_in(*match, "size") : std::nullopt;
      return figure && figure->bytes < gib(1 << 20) ? figure->bytes : Bytes{};
    };
    const Passage rows = after(start.span, log, four_rows);
    Graphs::Sizes sizes{size(start),
                        size(find(rows, "graph output size: {size}")),
                        size(find(rows, "aliased input size: {size}")),
                        size(find(rows, "intermediate tensor size: {size}")),
                        size(find(rows, "compiled program size: {size}")),
                        line_of(start.span)};
    sizes.aliased = std::min({sizes.aliased, sizes.arguments, sizes.outputs});
    if (need_of(sizes) > (graphs.largest ? need_of(*graphs.largest) : Bytes{}))
      graphs.largest = sizes;
  }
}

}  // namespace

void read_graphs(const std::vector<Transcript>& transcripts, Evidence& evidence) {
  for (const Transcript& transcript : transcripts) {
    Graphs graphs;
    read_metrics(whole(transcript), graphs);
    read_causes(whole(transcript), graphs);
    read_sizes(whole(transcript), graphs);
    if (graphs.readings.empty() && graphs.fallbacks.empty() && !graphs.largest) continue;
    // Of several processes, or several stretches of a long log, the one that has come furthest.
    const auto steps = [](const Graphs& g) {
      return g.readings.empty() ? -1 : g.readings.back().steps;
    };
    if (!evidence.graphs || steps(graphs) > steps(*evidence.graphs))
      evidence.graphs = std::make_shared<const Graphs>(std::move(graphs));
    if (evidence.framework != Framework::vllm) evidence.framework = Framework::torch_xla;
  }
}

std::vector<std::string> graph_needles() {
  return {"metric: compiletime", "counter: aten::", "compilation cause", "execution cause",
          "graph input size"};
}

}  // namespace hbmfit::log
