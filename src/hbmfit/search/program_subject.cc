#include "hbmfit/search/program_subject.h"

#include <algorithm>
#include <utility>

#include "hbmfit/base/error.h"
#include "hbmfit/base/progress.h"
#include "hbmfit/hardware/topology.h"

namespace hbmfit {
namespace {

// Whether what is left of a prediction can only confirm that it does not surely fit. Temporaries
// may yet be placed in donated arguments. A TPU's padding and rematerialisation change too much.
bool is_ruled_out(const ProgramTotals& rough, const Target& target) {
  return target.capacity && target.hardware.backend != Backend::tpu &&
         high_of(rough) - std::min(*rough.aliased, *rough.temporaries + rough.over) >
             *target.capacity;
}

void finish(Candidate& candidate, Sketch sketch, const Target& target, bool keeps) {
  Prediction prediction = finished(std::move(sketch), target);
  candidate.footprint = footprint_of(prediction);
  if (target.capacity) candidate.verdict = verdict_on(candidate.footprint.totals, *target.capacity);
  if (keeps && candidate.verdict == Verdict::fits)
    candidate.prediction = std::make_shared<Prediction>(std::move(prediction));
}

}  // namespace

Weighed weigh(const Lowered& lowered, const Target& target, const ProgramChanges& changes,
              bool keeps) {
  constexpr auto& rules = heuristics::program_search;
  note_setup_tried();
  Sketch sketch = sketch_of(changed(lowered, changes), target);
  const ProgramTotals rough = rough_totals(sketch, target);
  Weighed found{{changes, {rough}}, is_ruled_out(rough, target), rough.total};
  found.candidate.changes_numerics = changes.grad_accum > 1 && !accumulates_exactly(lowered.batch);

  std::vector<Unsplit> unsplit = unsplit_values(sketch.compilation);
  unsplit.resize(std::min(unsplit.size(), rules.constraints_tried));
  for (Unsplit& value : unsplit) {
    Selection values =
        values_called(lowered.graph, sketch.compilation.whole[value.node].source->name);
    if (!values.ids.empty() && ratio(value.bytes, rough.total) >= rules.least_gain)
      found.constraints.push_back(
          {.target = std::move(values), .spec = std::move(value.spec), .is_constraint = true});
  }

  if (found.is_rough) {
    found.sketch = std::make_shared<Sketch>(std::move(sketch));
  } else {
    finish(found.candidate, std::move(sketch), target, keeps);
  }
  if (target.hardware.backend == Backend::tpu) found.size = total_of(found.candidate);
  return found;
}

Weighed SharedEstimates::operator()(const Lowered& lowered, Target target,
                                    const ProgramChanges& changes) {
  const Bytes capacity = *std::exchange(target.capacity, {});
  const TileRule tiles = target.hardware.device->tile_rule;
  std::unique_lock lock(mutex_);
  std::vector<Weighed>& known =
      known_[{target.hardware.backend, tiles.least_words, tiles.packs_narrow_types,
              machine_of(target).costs->is_hopper}];
  auto found = std::ranges::find_if(
      known, [&](const Weighed& other) { return other.candidate.changes == changes; });
  if (found == known.end()) {
    lock.unlock();
    Weighed made = weigh(lowered, target, changes, false);
    lock.lock();
    found = known.insert(known.end(), std::move(made));
  }
  Weighed own = *found;
  own.candidate.verdict = verdict_on(own.candidate.footprint.totals, capacity);
  return own;
}

bool make_change(const Change& change, const Lowered& lowered, ProgramChanges& changes) {
  switch (change.action) {
    case Action::donate:
      std::ranges::move(donatable_arguments(lowered), std::back_inserter(changes.donate));
      return true;
    case Action::accumulate_gradients:
      changes.grad_accum *= change.factor;
      return true;
    case Action::smaller_batch:
      if (!lowered.batch) return false;
      changes.batch =
          std::max<std::int64_t>(changes.batch.value_or(lowered.batch->size) / change.factor, 1);
      return true;
    case Action::shard_state: {
      // With a factor, it would take other devices than those of this mesh.
      const Mesh& mesh = changes.mesh ? *changes.mesh : lowered.graph.signature.mesh;
      if (change.factor == 1)
        std::ranges::move(state_shardings(lowered, mesh), std::back_inserter(changes.shard));
      return change.factor == 1;
    }
    default:
      return false;
  }
}

// Accumulation leaves the arguments as they are, and is the costliest change to make.
std::int64_t batch_ways_after(const Lowered& lowered, ProgramChanges changes) {
  changes.grad_accum = 1;
  return batch_ways(lowered, changed(lowered, changes).graph);
}

ProgramSubject::ProgramSubject(const Lowered& lowered, const Target& target, ProgramChanges given,
                               SharedEstimates* shared, bool keeps_predictions)
    : lowered_(lowered),
      target_(target),
      given_(std::move(given)),
      shared_(shared),
      keeps_predictions_(keeps_predictions),
      may_accumulate_(given_.grad_accum == 0) {
  given_.grad_accum = std::max<std::int64_t>(given_.grad_accum, 1);
}

Weighed& ProgramSubject::weighed(const Edits& edits) {
  ProgramChanges changes = given_;
  for (const Change& edit : edits) {
    if (!make_change(edit, lowered_, changes)) changes.shard.push_back(places_[edit.place]);
  }
  const auto known = std::ranges::find_if(
      weighed_, [&](const Weighed& other) { return other.candidate.changes == changes; });
  if (known != weighed_.end()) return *known;

  constexpr std::size_t most_sketches = 4;  // they are large, and only recent ones are finished
  if (weighed_.size() >= most_sketches) weighed_[weighed_.size() - most_sketches].sketch.reset();
  return weighed_.emplace_back(shared_ != nullptr
                                   ? (*shared_)(lowered_, target_, changes)
                                   : weigh(lowered_, target_, changes, keeps_predictions_));
}

const Candidate& ProgramSubject::candidate_for(const Edits& edits) {
  Weighed& own = weighed(edits);
  if (std::exchange(own.is_rough, false)) {
    const auto sketch = std::exchange(own.sketch, {});
    finish(own.candidate,
           sketch ? *sketch : sketch_of(changed(lowered_, own.candidate.changes), target_), target_,
           keeps_predictions_);
  }
  return own.candidate;
}

std::optional<Outcome> ProgramSubject::outcome_of(const Edits& edits) {
  try {
    const Weighed& own = weighed(edits);
    return Outcome{own.size, own.candidate.verdict == Verdict::fits};
  } catch (const Error&) {
    return std::nullopt;
  }
}

const Candidate& ProgramSubject::leanest() const {
  const auto total = [](const Weighed& own) { return total_of(own.candidate); };
  return std::ranges::min_element(weighed_, {}, total)->candidate;
}

Bytes ProgramSubject::least() const {
  return std::min(total_of(leanest()), floor_.value_or(total_of(leanest())));
}

Change ProgramSubject::offer(const ShardingRule& rule) {
  places_.push_back(rule);
  return {.action = Action::shard_array, .subject = rule.target.name, .place = places_.size() - 1};
}

void ProgramSubject::constrain(Descent& descent) {
  const auto helps = [&](const ShardingRule& rule) { return descent.add(Edits{offer(rule)}); };
  for (int round = 0; round < heuristics::program_search.most_constraints; ++round) {
    if (std::ranges::none_of(weighed(descent.edits()).constraints, helps)) return;
  }
}

// Each count of microbatches is about twice the one before.
void ProgramSubject::accumulate(Descent& descent) {
  if (descent.outcome().is_enough || !may_accumulate_ || !accumulates_exactly(lowered_.batch))
    return;
  const Candidate& whole = weighed(descent.edits()).candidate;
  const ProgramTotals& totals = whole.footprint.totals;
  const std::int64_t each = whole.changes.batch.value_or(lowered_.batch->size) /
                            batch_ways_after(lowered_, whole.changes);
  Edits ladder;
  for (const std::int64_t count : divisors(std::max<std::int64_t>(each, 1))) {
    // At best, the temporaries shrink as the batch does.
    const Bytes floor = totals.total - *totals.temporaries + *totals.temporaries / count;
    if (shared_ != nullptr && floor > target_.capacity) {
      floor_ = std::min(floor_.value_or(floor), floor);
    } else if (count > 1 &&
               (ladder.empty() || count >= 2 * ladder.back().factor || count == each)) {
      ladder.push_back({Action::accumulate_gradients, count});
    }
  }
  descent.add(ladder);
}

// A rough estimate misses what donation saves once the buffers are placed, so a plan that is not
// sure to fit tries it again on the full one.
ProgramSubject::Edits ProgramSubject::with_late_donation(const Edits& edits) {
  if (!given_.may_donate || candidate_for(edits).verdict != Verdict::too_close ||
      std::ranges::count(edits, Action::donate, &Change::action) > 0)
    return edits;
  Edits donating = edits;
  donating.push_back({Action::donate});
  const Bytes enough =
      scale(total_of(candidate_for(edits)), 1 - heuristics::program_search.least_gain);
  return outcome_of(donating) && total_of(candidate_for(donating)) < enough ? donating : edits;
}

// Accumulation needs no knowledge of the program's insides, so it is also tried alone.
void ProgramSubject::shrink_temporaries(Descent descent, std::vector<Edits>& ways) {
  const auto keep = [&](const Descent& way) {
    Edits edits = with_late_donation(way.edits());
    if (candidate_for(edits).verdict != Verdict::does_not_fit) ways.push_back(std::move(edits));
  };
  const auto microbatches = [&](const Descent& way) {
    return weighed(way.edits()).candidate.changes.grad_accum;
  };
  if (shared_ != nullptr &&
      weighed(descent.edits()).candidate.footprint.totals.arguments > target_.capacity)
    return;
  Descent constrained = descent;
  constrain(constrained);
  const bool is_constrained = constrained.edits().size() > descent.edits().size();
  if (is_constrained) accumulate(constrained);
  accumulate(descent);
  const bool gains_nothing =
      descent.outcome().is_enough && microbatches(descent) <= microbatches(constrained);
  if (is_constrained && !gains_nothing) keep(constrained);
  keep(descent);
}

std::vector<ProgramSubject::Edits> ProgramSubject::ways_to_fit() {
  const Mesh& own = lowered_.graph.signature.mesh;
  const Mesh mesh = given_.mesh.value_or(own);
  Edits first;
  if (given_.shard.empty()) {
    for (const ShardingRule& rule : batch_shardings(lowered_, mesh, given_.batch))
      first.push_back(offer(rule));
  }
  weighed(first);
  if (mesh == own) candidate_for(first);

  Descent descent([this](const Edits& edits) { return outcome_of(edits); },
                  heuristics::program_edits, *outcome_of(first), first);
  if (given_.may_donate) descent.add(Edits{{Action::donate}});
  std::vector<Edits> ways;
  if (Descent sharded = descent; sharded.add(Edits{{Action::shard_state}}))
    shrink_temporaries(std::move(sharded), ways);
  shrink_temporaries(std::move(descent), ways);
  return ways;
}

}  // namespace hbmfit
