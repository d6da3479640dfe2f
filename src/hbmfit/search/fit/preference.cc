#include "hbmfit/search/fit/preference.h"

#include <cmath>

namespace hbmfit {

double Preference::saved(const Merit& from, const Merit& to) {
  return std::min(from.high - to.high, 2 * (from.total - to.total));
}

// For the leanest version, arguments do not make a saving count for less.
double Preference::least_gain(const Merit& own) const {
  return heuristics_.least_gain * (own.high - (wants_leanest() ? own.fixed : 0));
}

// The chance of a miss: a half at the estimate, and falling to none at the top of the range.
double Preference::risk(const Merit& own) const {
  return std::pow(std::max(own.high - capacity_, 0.0) / std::max(own.high - own.total, 1.0), 2) / 2;
}

bool Preference::is_worth_it(const Merit& from, const Merit& leaner) const {
  if (may_fit(leaner) && !may_fit(from)) return true;
  if (wants_leanest()) {
    return leaner.seconds / from.seconds - 1 <=
           heuristics_.worth_of_leanest *
               std::max(saved(from, leaner) / (from.high - from.fixed + 1), heuristics_.least_gain);
  }
  const double saving = std::max(saved(from, leaner) / from.high, heuristics_.least_gain);
  const double worth = may_fit(from)
                           ? heuristics_.worth_of_certainty * (risk(from) - risk(leaner)) +
                                 heuristics_.least_worth * saving
                           : heuristics_.worth_of_fitting * saving;
  // A version that is still no slower than the original costs nothing.
  return leaner.seconds / std::max(from.seconds, 1.0) - 1 <= worth;
}

bool Preference::is_better(const Merit& one, const Merit& other) const {
  const bool are_level = fits(one) == fits(other) && may_fit(one) == may_fit(other) &&
                         std::abs(one.high - other.high) < least_gain(other);
  if ((fits(one) && fits(other)) || are_level) return one.seconds < other.seconds;
  return one.high < other.high ? is_worth_it(other, one) : !is_worth_it(one, other);
}

}  // namespace hbmfit
