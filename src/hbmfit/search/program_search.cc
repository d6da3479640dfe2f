#include "hbmfit/search/program_search.h"

#include <map>
#include <tuple>
#include <utility>

#include "hbmfit/base/error.h"
#include "hbmfit/base/parallel.h"
#include "hbmfit/hardware/topology.h"
#include "hbmfit/search/heuristics.h"

namespace hbmfit {
namespace {

using compiler::Graph;

constexpr auto& program_rules = heuristics::program_search;

struct MeshesSearched : Candidates {
  Bytes least{};  // the leanest's total, or a lower floor under a candidate that was not estimated
};

MeshesSearched search_mesh(ProgramSubject subject) {
  MeshesSearched found;
  for (const auto& edits : subject.ways_to_fit())
    found.fitting.push_back(subject.candidate_for(edits));
  found.leanest = subject.leanest();
  found.weighed = subject.count();
  found.least = subject.least();
  return found;
}

// So that a search does not rule out what the estimate of the same settings leaves open.
bool may_fit_with_triton(const Lowered& lowered, const Target& target, const Candidate& candidate) {
  const ProgramTotals& totals = candidate.footprint.totals;
  if (target.hardware.backend == Backend::tpu ||
      totals.total - *totals.temporaries > *target.capacity)
    return false;
  Prediction prediction = predict(changed(lowered, candidate.changes), target);
  allow_for_triton(prediction, target);
  return verdict_on(footprint_of(prediction).totals, *target.capacity) != Verdict::does_not_fit;
}

// A mesh that nothing is sharded over only repeats a program for one device.
void drop_idle_mesh(const Lowered& lowered, Candidate& candidate) {
  const Graph& graph = lowered.graph;
  if (graph.signature.devices > 1 || !candidate.changes.shard.empty() || used_axes(graph) != 0 ||
      candidate.changes.mesh.value_or(graph.signature.mesh) == graph.signature.mesh)
    return;
  candidate.changes.mesh.reset();
  candidate.prediction.reset();
}

double cost_of(const Candidate& candidate, const Lowered& lowered) {
  const ProgramChanges& changes = candidate.changes;
  const bool remeshes = changes.mesh && *changes.mesh != lowered.graph.signature.mesh;
  const auto edits = std::min<std::size_t>(changes.shard.size(), 8) +
                     (changes.donate.empty() ? 0 : 1) + (changes.grad_accum > 1 ? 1 : 0) +
                     (remeshes ? 1 : 0);
  return candidate.footprint.step_seconds.value_or(1) *
         (1 + program_rules.price_of_edit * static_cast<double>(edits));
}

// One for each count of ways that they split the batch, most first. Those tend to be fastest, and
// the later ones leanest.
std::vector<Mesh> by_batch_ways(const Lowered& lowered, ProgramChanges changes,
                                const std::vector<Mesh>& meshes) {
  if (!lowered.batch) return meshes;
  std::map<std::int64_t, Mesh, std::greater<>> by_ways;
  for (const Mesh& mesh : meshes) {
    changes.mesh = mesh;
    try {
      by_ways.try_emplace(batch_ways_after(lowered, changes), mesh);
    } catch (const Error&) {
      continue;  // it does not divide an argument
    }
  }
  std::vector<Mesh> ordered;
  ordered.reserve(by_ways.size());
  for (auto& [ways, mesh] : by_ways) ordered.push_back(std::move(mesh));
  return ordered.empty() ? meshes : ordered;
}

MeshesSearched search_meshes(const Lowered& lowered, const Target& target,
                             const ProgramChanges& given, SharedEstimates* shared) {
  const Mesh& own = lowered.graph.signature.mesh;
  const std::int64_t replicas = lowered.graph.signature.devices / product(own.sizes);
  const std::int64_t devices =
      devices_across(target.hardware, target.slices).value_or(product(own.sizes) * replicas);
  std::vector<Mesh> meshes =
      given.mesh ? std::vector{*given.mesh}
                 : meshes_over(lowered, std::max<std::int64_t>(devices / replicas, 1));
  const bool is_small =
      meshes.size() == 1 || meshes.size() * lowered.graph.nodes.size() <= program_rules.most_nodes;
  const bool descends = shared != nullptr && !is_small;
  if (descends) meshes = by_batch_ways(lowered, given, meshes);

  std::vector<MeshesSearched> found(meshes.size());
  std::vector<std::string> refusals(meshes.size());
  const auto search_on = [&](std::size_t m) {
    ProgramChanges changes = given;
    if (!meshes[m].sizes.empty()) changes.mesh = meshes[m];
    try {
      found[m] = search_mesh({lowered, target, std::move(changes), shared, is_small});
    } catch (const Error& error) {
      refusals[m] = error.what();
    }
  };
  if (!descends) in_parallel(meshes.size(), search_on);

  MeshesSearched all;
  for (std::size_t m = 0; m < meshes.size(); ++m) {
    if (descends) search_on(m);
    MeshesSearched& one = found[m];
    all.weighed += one.weighed;
    if (!one.leanest) continue;
    const bool is_sure = std::ranges::count(one.fitting, Verdict::fits, &Candidate::verdict) > 0;
    const double share = all.leanest ? ratio(one.least, all.least) : 0;
    std::ranges::move(one.fitting, std::back_inserter(all.fitting));
    if (share < 1) all.least = one.least;
    if (!all.leanest || total_of(*one.leanest) < total_of(*all.leanest))
      all.leanest = std::move(one.leanest);
    if (descends && (is_sure || share > 1 - program_rules.least_gain_of_mesh)) break;
  }
  if (!all.leanest) throw Error(refusals.front());
  if (all.fitting.empty() && shared == nullptr &&
      may_fit_with_triton(lowered, target, *all.leanest)) {
    all.leanest->verdict = Verdict::too_close;
    all.fitting.push_back(*all.leanest);
  }
  if (!given.mesh) {
    drop_idle_mesh(lowered, *all.leanest);
    for (Candidate& candidate : all.fitting) drop_idle_mesh(lowered, candidate);
  }
  std::ranges::stable_sort(all.fitting, {}, [&](const Candidate& c) {
    return std::tuple(c.verdict, total_of(c) > target.capacity, cost_of(c, lowered));
  });
  return all;
}

// The last slice of a kind that was searched.
struct Stop {
  std::span<const Target> rest{};  // from that one on; empty if none could be searched
  Candidate candidate{};           // the one that was accepted, or else the leanest
  bool is_accepted = false;
  std::int64_t weighed = 0;
  std::string refusal{};
};

Stop first_accepted(const Lowered& lowered, std::span<const Target> slices,
                    const GivenChanges& given, SharedEstimates* shared,
                    const std::function<bool(const Target&, const Candidate&)>& accepts) {
  Stop stop;
  climb(slices.size(), heuristics::program_slices, [&](std::size_t rung) -> std::optional<Outcome> {
    MeshesSearched found;
    try {
      found = search_meshes(lowered, slices[rung], given(slices[rung]), shared);
    } catch (const Error& error) {
      stop.refusal = error.what();
      return std::nullopt;
    }
    stop.rest = slices.subspan(rung);
    stop.is_accepted = !found.fitting.empty() && accepts(slices[rung], found.fitting.front());
    stop.candidate = stop.is_accepted ? found.fitting.front() : *found.leanest;
    stop.candidate.prediction.reset();
    stop.weighed += found.weighed;
    return Outcome{found.least, stop.is_accepted};
  });
  return stop;
}

}  // namespace

Candidates search_program(const Lowered& lowered, const Target& target,
                          const ProgramChanges& given) {
  return search_meshes(lowered, target, given, nullptr);
}

std::optional<Candidate> least_remedy(const Lowered& lowered, const Target& target,
                                      const ProgramChanges& given) {
  using Edits = ProgramSubject::Edits;
  ProgramSubject subject(lowered, target, given, nullptr, false);
  const auto is_enough = [&](const Edits& edits) {
    return subject.outcome_of(edits).value_or(Outcome()).is_enough;
  };
  std::vector<Edits> ways = subject.ways_to_fit();
  std::erase_if(ways, std::not_fn(is_enough));
  if (ways.empty()) return std::nullopt;
  const Edits best = std::ranges::min(
      ways, {}, [&](const Edits& edits) { return cost_of(subject.candidate_for(edits), lowered); });
  return subject.candidate_for(minimal_steps(best, is_enough));
}

SliceSearch search_slices(const Lowered& lowered, std::span<const std::vector<Target>> kinds,
                          const GivenChanges& given, const Accepts& accepts) {
  std::vector<Stop> stops(kinds.size());
  const auto search_exactly = [&](std::size_t i, std::span<const Target> slices) {
    const std::int64_t weighed = stops[i].weighed;
    stops[i] = first_accepted(lowered, slices, given, nullptr, std::bind_front(accepts, i));
    stops[i].weighed += weighed;
  };
  if (kinds.size() == 1) {
    search_exactly(0, kinds[0]);
  } else {
    // One after another, so that which kind makes an estimate does not depend on timing.
    SharedEstimates shared;
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      stops[i] = first_accepted(
          lowered, kinds[i], given, &shared,
          [](const Target&, const Candidate& best) { return best.verdict == Verdict::fits; });
    }
    // Each answer is then estimated on its own kind, and if that differs, the search goes on there.
    in_parallel(kinds.size(), [&](std::size_t i) {
      if (!stops[i].is_accepted) return;
      const Target& target = stops[i].rest[0];
      const Candidate own = weigh(lowered, target, stops[i].candidate.changes, true).candidate;
      if (own.verdict != Verdict::fits || !accepts(i, target, own))
        search_exactly(i, stops[i].rest);
    });
  }
  SliceSearch search;
  std::string refusal;
  for (const Stop& stop : stops) {
    search.weighed += stop.weighed;
    if (!stop.refusal.empty()) refusal = stop.refusal;
    if (stop.rest.empty()) continue;
    search.last = &stop.rest.front();
    search.leanest = stop.candidate.changes;
  }
  if (search.last == nullptr) throw Error(refusal);
  return search;
}

std::optional<std::int64_t> largest_batch(const Lowered& lowered, const Target& target,
                                          const Candidate& known, std::int64_t& weighed) {
  if (!lowered.batch || !lowered.batch->doubt.empty()) return std::nullopt;
  ProgramChanges changes = known.changes;
  const std::int64_t own = changes.batch.value_or(lowered.batch->size);
  const std::int64_t unit = batch_ways_after(lowered, changes) * changes.grad_accum;
  const std::int64_t start = std::max<std::int64_t>(own / unit, 1);
  double state = 0;  // a guess at what no batch changes
  if (const auto arguments = known.footprint.totals.arguments)
    state = static_cast<double>(arguments->count);
  const SizeRange range{start, std::int64_t{1} << 24,
                        static_cast<double>(target.capacity->count) - state, true};
  const auto candidate_at = [&](std::int64_t units) -> std::optional<Candidate> {
    changes.batch = units * unit;
    if (changes.batch == own) return known;
    ++weighed;
    try {
      return weigh(lowered, target, changes, false).candidate;
    } catch (const Error&) {
      return std::nullopt;
    }
  };
  // Other sizes may only fail to divide something. If twice its own fails, it cannot be changed.
  std::optional<bool> is_fixed;
  const std::int64_t units = largest_that_fits(range, [&](std::int64_t count) {
    const std::optional<Candidate> found = is_fixed == true ? std::nullopt : candidate_at(count);
    if (!found && !is_fixed) is_fixed = !candidate_at(2 * start);
    if (!found) return Headroom();
    return Headroom{
        found->verdict == Verdict::fits,
        static_cast<double>((*target.capacity - high_of(found->footprint.totals)).count)};
  });
  if (units == 0 || units >= range.most || is_fixed == true) return std::nullopt;
  return units * unit;
}

}  // namespace hbmfit
