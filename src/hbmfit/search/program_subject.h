#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "hbmfit/estimate/prediction.h"
#include "hbmfit/search/program_space.h"
#include "hbmfit/search/remedy.h"
#include "hbmfit/search/search.h"

// A lowered program on one mesh, as a subject of the search: the edits that it offers, and what it
// needs with them.
namespace hbmfit {

struct Candidate {
  ProgramChanges changes;
  Footprint footprint;
  Verdict verdict = Verdict::unknown;
  bool changes_numerics = false;
  // Kept to spare making it again, if it fits and the search has one mesh; many would be large.
  std::shared_ptr<Prediction> prediction{};
};

inline Bytes total_of(const Candidate& candidate) { return candidate.footprint.totals.total; }

// A candidate, and what its estimate suggests.
struct Weighed {
  Candidate candidate;
  // It cannot be sure to fit, so its prediction was not finished: its totals are rough, and it has
  // no verdict.
  bool is_rough = false;
  Bytes size{};                             // by which candidates are compared
  std::vector<ShardingRule> constraints{};  // worth trying next
  std::shared_ptr<const Sketch> sketch{};   // from which a rough one can be finished
};

// With `keeps`, one that fits keeps its prediction. Throws Error if the changes cannot be made.
Weighed weigh(const Lowered& lowered, const Target& target, const ProgramChanges& changes,
              bool keeps);

// Estimates that kinds of device share. A compiler looks at the capacity only when a program comes
// near it, and such a program is not sure to fit. So what is sure to fit shows in one estimate with
// no capacity, for all the kinds that have one compiler, pad alike and get like ranges. Its time
// and its fusions are those of the first kind to ask.
class SharedEstimates {
 public:
  Weighed operator()(const Lowered& lowered, Target target, const ProgramChanges& changes);

 private:
  std::map<std::tuple<Backend, std::int64_t, bool, bool>, std::vector<Weighed>> known_;
  std::mutex mutex_;
};

// Makes a change that has no place. Gives false if it is none that a program's graph can take.
bool make_change(const Change& change, const Lowered& lowered, ProgramChanges& changes);

// Into how many parts the arguments split the batch, with these changes.
std::int64_t batch_ways_after(const Lowered& lowered, ProgramChanges changes);

class ProgramSubject {
 public:
  using Edits = std::vector<Change>;

  // What `given` has is kept; a `grad_accum` of 0 is free. With `shared` estimates, it only tells
  // what is sure to fit.
  ProgramSubject(const Lowered& lowered, const Target& target, ProgramChanges given,
                 SharedEstimates* shared, bool keeps_predictions);

  // The ways to fit, surely or perhaps, that the search finds: it adds donation, sharded state,
  // constraints and accumulation, each if it helps. Throws Error if the program cannot be given
  // this mesh at all.
  std::vector<Edits> ways_to_fit();

  // With its verdict. Throws Error if the edits cannot be made.
  const Candidate& candidate_for(const Edits& edits);
  std::optional<Outcome> outcome_of(const Edits& edits);

  // Of all that were weighed.
  std::int64_t count() const { return std::ssize(weighed_); }
  const Candidate& leanest() const;
  Bytes least() const;  // its total, or a lower floor under one that was not worth weighing

 private:
  Weighed& weighed(const Edits& edits);
  Change offer(const ShardingRule& rule);
  void constrain(Descent& descent);
  void accumulate(Descent& descent);
  Edits with_late_donation(const Edits& edits);
  void shrink_temporaries(Descent descent, std::vector<Edits>& ways);

  const Lowered& lowered_;
  const Target& target_;
  ProgramChanges given_;
  SharedEstimates* shared_;
  bool keeps_predictions_;
  bool may_accumulate_;
  std::vector<ShardingRule> places_;  // by Change::place
  std::deque<Weighed> weighed_;
  std::optional<Bytes> floor_;
};

}  // namespace hbmfit
