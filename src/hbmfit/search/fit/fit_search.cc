#include "hbmfit/search/fit/fit_search.h"

#include <atomic>
#include <mutex>
#include <set>

#include "hbmfit/base/parallel.h"
#include "hbmfit/base/progress.h"
#include "hbmfit/estimate/prediction.h"
#include "hbmfit/ir/import.h"
#include "hbmfit/ir/write.h"
#include "hbmfit/read/mlir/mlir.h"
#include "hbmfit/rewrite/pressure.h"
#include "hbmfit/search/fit/preference.h"

namespace hbmfit {
namespace {

using namespace compiler;

double as_double(Bytes bytes) { return static_cast<double>(bytes.count); }

struct State;

struct Move {
  std::optional<std::size_t> replaces{};  // a place in the history
  Edit edit{};
  // By the quick account.
  double gain = 0;
  double slowdown = 0;
  std::weak_ptr<State> result{};  // once it has been a finalist
};

// A version of the program: an edit on top of another version.
struct State {
  std::shared_ptr<State> parent{};
  std::optional<Edit> edit{};
  Edited outcome{};  // without its graph, which the analysis has
  Analysis analysis;
  std::optional<Footprint> footprint{};
  std::optional<std::vector<Move>> moves{};  // those that gain; descents often share their start
};
using StatePtr = std::shared_ptr<State>;

// From the first edit to the last.
std::vector<StatePtr> history_of(StatePtr state) {
  std::vector<StatePtr> states;
  for (; state->parent != nullptr; state = state->parent) states.push_back(state);
  std::ranges::reverse(states);
  return states;
}

class Searcher {
 public:
  Searcher(const Oracle& oracle, const FitGoal& goal)
      : oracle_(oracle), goal_(goal), heuristics_(goal.heuristics), prefer_(goal) {}

  Fitted run(const Graph& graph) {
    const auto start =
        std::make_shared<State>(State{.analysis = analysed(pruned(graph), goal_.speeds)});
    estimate(*start);
    first_ = start.get();
    StatePtr best;
    std::set<StatePtr> ends;
    for (const double price : heuristics_.prices_of_edit) {
      price_of_edit_ = price;
      StatePtr found = descend(start, best.get());
      if (found == nullptr || !ends.insert(found).second) continue;
      found = take_back(found);
      if (!prefer_.wants_leanest()) found = loosen(found);
      if (best == nullptr || is_better(*found, *best)) best = found;
      if (is_spent() || (fits(*best) && merit(*best).seconds < 1 + heuristics_.negligible_slowdown))
        break;
    }

    Fitted fitted{best->analysis.graph, *start->footprint};
    const std::vector<StatePtr> states = history_of(best);
    in_parallel(states.size(), [&](std::size_t i) { estimate(*states[i]); });
    for (const StatePtr& state : states) {
      fitted.edits.push_back({*state->edit, state->outcome, *state->footprint});
    }
    fitted.versions = std::move(versions_);
    fitted.candidates = candidates_;
    fitted.fits = fits(*best);
    return fitted;
  }

 private:
  static double quick_seconds(const State& state) { return state.analysis.block_seconds[0]; }

  Merit merit(const State& state) const {
    const ProgramTotals& totals = state.footprint->totals;
    Merit own{.total = as_double(totals.total),
              .fixed = as_double(*totals.arguments),
              .seconds = quick_seconds(state) / std::max(quick_seconds(*first_), 1e-12)};
    // A tiny program's estimate is mostly the libraries' workspaces.
    if (prefer_.wants_leanest() && first_->analysis.peak[0] < heuristics_.tiny_bytes)
      own.total = own.fixed + state.analysis.peak[0];
    own.high = own.total + goal_.caution * as_double(totals.over);
    // The estimator knows of collectives, and the quick account of arithmetic outside of products.
    if (const auto first = first_->footprint->step_seconds; first > 0.0 && !prefer_.wants_leanest())
      own.seconds = (own.seconds + *state.footprint->step_seconds / *first) / 2;
    return own;
  }
  bool fits(const State& state) const { return prefer_.fits(merit(state)); }
  bool may_fit(const State& state) const { return prefer_.may_fit(merit(state)); }
  bool is_better(const State& one, const State& other) const {
    return prefer_.is_better(merit(one), merit(other));
  }

  // Effort is counted in nodes, and not in seconds, so that every machine finds the same answer.
  bool is_spent() const { return effort_ > heuristics_.most_effort; }

  void estimate(State& state) {
    if (state.footprint) return;
    state.footprint = oracle_(state.analysis.graph, state.edit.has_value());
    note_setup_tried();
    effort_ += heuristics_.effort_of_estimate * state.analysis.graph.size();
    const std::scoped_lock lock(mutex_);
    versions_.push_back({state.footprint->totals.total, state.footprint->step_seconds});
  }

  // Null if the edit cannot be made.
  StatePtr with(const StatePtr& parent, const Edit& edit) const {
    effort_ += parent->analysis.graph.size();
    auto edited = compiler::apply(parent->analysis, edit);
    if (!edited) return nullptr;
    Analysis analysis = analysed(std::move(edited->graph), goal_.speeds);
    return std::make_shared<State>(State{parent, edit, std::move(*edited), std::move(analysis)});
  }

  // With one edit replaced or left out, and those after it made again where they still can be.
  StatePtr replayed(const std::vector<StatePtr>& history, std::size_t place,
                    const std::optional<Edit>& replacement) const {
    StatePtr state = history[place]->parent;
    if (replacement) state = with(state, *replacement);
    for (std::size_t i = place + 1; state != nullptr && i < history.size(); ++i) {
      if (StatePtr next = with(state, *history[i]->edit)) state = std::move(next);
    }
    return state;
  }

  // What the quick account's peak must come down to, if the estimate falls in proportion.
  double target_for(const State& state) const {
    constexpr double margin = 0.97;
    const double fixed = as_double(*state.footprint->totals.arguments);
    return margin * state.analysis.peak[0] * std::max(prefer_.capacity() - fixed, 0.0) /
           std::max(merit(state).high - fixed, 1.0);
  }

  StatePtr after(const StatePtr& state, const Move& move) const {
    return move.replaces ? replayed(history_of(state), *move.replaces, move.edit)
                         : with(state, move.edit);
  }

  // Those that lower the excess.
  std::vector<Move> moves_from(const StatePtr& state) {
    const Analysis& analysis = state->analysis;
    const double target = target_for(*state);
    const double fixed = as_double(*state->footprint->totals.arguments);
    std::vector<Move> moves;
    for (const Edit& edit :
         edits_at_peak(analysis, target, prefer_.wants_leanest() ? 0 : fixed, heuristics_)) {
      if ((goal_.may_offload && !may_fit(*state)) || !std::holds_alternative<Offload>(edit))
        moves.push_back({.edit = edit});
    }
    const std::vector<StatePtr> history = history_of(state);
    for (std::size_t i = 0; i < history.size(); ++i) {
      const auto* const tile = std::get_if<compiler::Tile>(&*history[i]->edit);
      const auto is_its_loop = [&](Id id) {
        return std::ranges::count(history[i]->outcome.loops, analysis.graph[id].key) > 0;
      };
      if (tile == nullptr || std::ranges::none_of(peak_path(analysis), is_its_loop)) continue;
      if (const auto tighter = tightened(*tile, heuristics_)) moves.push_back({i, *tighter});
    }
    const double before = excess(analysis, target);
    in_parallel(moves.size(), [&](std::size_t i) {
      const StatePtr next = after(state, moves[i]);
      if (next == nullptr) return;
      const double gain = before - excess(next->analysis, target);
      const double cost = (quick_seconds(*next) - quick_seconds(*state)) / quick_seconds(*first_);
      if (gain > 0 && next->analysis.peak[0] <= analysis.peak[0] * (1 + heuristics_.least_gain))
        moves[i].gain = gain;
      moves[i].slowdown = cost;
    });
    candidates_ += std::ssize(moves);
    std::erase_if(moves, [](const Move& move) { return move.gain <= 0; });
    return moves;
  }

  double price_of(double slowdown) const { return std::max(slowdown, 0.0) + price_of_edit_; }

  // Null if nothing helps. A move that leaves the estimate as it is may have lowered one of two
  // equal peaks, and is taken if no other does better.
  StatePtr best_next(const StatePtr& state) {
    if (!state->moves) state->moves = moves_from(state);
    std::vector<Move>& moves = *state->moves;
    std::ranges::stable_sort(moves, std::greater(),
                             [&](const Move& move) { return move.gain / price_of(move.slowdown); });
    StatePtr level;
    for (std::size_t first = 0; first < std::min(moves.size(), heuristics_.most_finalists);
         first += heuristics_.finalists) {
      std::vector<StatePtr> finalists(std::min(heuristics_.finalists, moves.size() - first));
      in_parallel(finalists.size(), [&](std::size_t i) {
        Move& move = moves[first + i];
        move.result = finalists[i] =
            move.result.expired() ? after(state, move) : move.result.lock();
        estimate(*finalists[i]);
      });
      finalists_.insert(finalists.begin(), finalists.end());
      StatePtr best;
      double best_score = 0;
      for (const StatePtr& next : finalists) {
        if (!prefer_.is_worth_it(merit(*state), merit(*next))) continue;
        const double gap = merit(*state).high - prefer_.capacity();
        const double gain =
            fits(*next) ? gap : std::min(Preference::saved(merit(*state), merit(*next)), gap);
        const double score = gain / price_of(merit(*next).seconds - merit(*state).seconds);
        if (level == nullptr && gain > -prefer_.least_gain(merit(*state))) level = next;
        const bool counts = gain >= prefer_.least_gain(merit(*state)) || (fits(*next) && gain > 0);
        if (!counts || score <= best_score) continue;
        best = next;
        best_score = score;
      }
      if (best != nullptr) return best;
    }
    return level;
  }

  // Null once it is slower than a `rival` that fits, and yet does not fit itself.
  StatePtr descend(StatePtr state, const State* rival) {
    StatePtr best = state;
    for (int count = 0, plateaus = 0;
         !fits(*state) && !is_spent() && count < heuristics_.most_edits &&
         plateaus < heuristics_.most_plateaus;
         ++count) {
      state = best_next(state);
      if (state == nullptr) break;
      if (rival != nullptr && fits(*rival) && !fits(*state) &&
          merit(*state).seconds > merit(*rival).seconds - heuristics_.price_of_step)
        return nullptr;
      const bool gains = fits(*state) || Preference::saved(merit(*best), merit(*state)) >=
                                             prefer_.least_gain(merit(*best));
      plateaus = gains ? 0 : plateaus + 1;
      if (gains) best = state;
    }
    return best;
  }

  StatePtr take_back(StatePtr best) {
    const double allowed =
        fits(*best) ? prefer_.capacity() : merit(*best).high + prefer_.least_gain(merit(*best));
    // The last was needed on top of all the others.
    for (std::size_t place = 0;
         place + 1 < history_of(best).size() && effort_ < 2 * heuristics_.most_effort;) {
      const StatePtr without = replayed(history_of(best), place, std::nullopt);
      estimate(*without);
      const bool is_needless =
          merit(*without).high <= allowed && may_fit(*without) == may_fit(*best) &&
          merit(*without).seconds <= merit(*best).seconds + heuristics_.least_slowdown;
      if (is_needless || (may_fit(*without) && is_better(*without, *best))) {
        best = without;
      } else {
        ++place;
      }
    }
    return best;
  }

  StatePtr loosen(StatePtr best) {
    int tries = 0;
    for (std::size_t place = history_of(best).size(); place-- > 0;) {
      for (bool goes_on = true; std::exchange(goes_on, false) && place < history_of(best).size();) {
        const std::vector<StatePtr> history = history_of(best);
        for (const Edit& edit : loosened(*history[place]->edit, heuristics_)) {
          const StatePtr next = replayed(history, place, edit);
          if (next == nullptr || tries == heuristics_.most_loosenings ||
              quick_seconds(*best) - quick_seconds(*next) <
                  heuristics_.least_slowdown * quick_seconds(*first_))
            continue;
          ++tries;
          estimate(*next);
          if (!is_better(*next, *best) || (fits(*best) && !fits(*next))) continue;
          best = next;
          goes_on = true;
          break;
        }
      }
    }
    return best;
  }

  const Oracle& oracle_;
  const FitGoal& goal_;
  const FitHeuristics& heuristics_;
  Preference prefer_;
  const State* first_ = nullptr;
  double price_of_edit_ = 0;  // in this descent
  mutable std::atomic<std::int64_t> effort_ = 0;
  std::set<StatePtr> finalists_;  // which moves point to
  std::mutex mutex_;
  std::vector<Version> versions_;
  std::int64_t candidates_ = 0;
};

}  // namespace

Oracle estimator_for(const Target& target) {
  return [target](const Graph& graph, bool is_edited) {
    Program program = read_stablehlo(*open_memory(write_stablehlo(graph, Text::sizes)));
    program.is_rewritten |= is_edited;
    return footprint_of(predict({import_program(program)}, target));
  };
}

Fitted search_edits(const Graph& graph, const Oracle& oracle, const FitGoal& goal) {
  return Searcher(oracle, goal).run(graph);
}

}  // namespace hbmfit
