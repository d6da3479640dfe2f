#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "hbmfit/profile/history.h"
#include "hbmfit/report/json/keys.h"

// The keys of a report's `history`, from which the page draws its charts. See keys.h for `io`.
//
// Its tables run to thousands of rows, so each is an object with one list for each column. The
// reader checks every index, since the page's script trusts them.
namespace hbmfit::json {

// Reads or writes the columns of one table.
template <typename Io, typename Rows>
class Columns {
 public:
  Columns(Io& io, Rows& rows) : io_(io), rows_(rows) {}

  template <typename Row, typename Cell>
  void operator()(const char* key, Cell Row::* member, Bounds bounds = {}) {
    std::vector<Cell> cells;
    if constexpr (!Io::reads) {
      for (const Row& row : rows_) cells.push_back(row.*member);
    }
    io_(key, cells, bounds);
    if constexpr (Io::reads) {
      if (std::exchange(is_first_, false)) rows_.resize(cells.size());
      if (cells.size() != rows_.size()) io_.fail(key, "as many items as the lists beside it");
      for (std::size_t i = 0; i < cells.size(); ++i) rows_[i].*member = std::move(cells[i]);
    }
  }

 private:
  Io& io_;
  Rows& rows_;
  bool is_first_ = true;
};

template <typename Io, typename Rows>
void table(Io& io, const char* key, Rows& rows, auto columns_of) {
  io.object(key, [&](Io& inner) { columns_of(Columns(inner, rows)); });
}

inline Bounds index_into(const auto& items) { return {0, std::ssize(items) - 1}; }

template <typename Io>
void keys(Io& io, Of<Io, Cohort>& cohort) {
  bool is_unlisted = !cohort.buffer.listed;
  bool is_outside_total = !cohort.is_counted;
  io("buffer", cohort.buffer);
  io.if_any("unlisted", is_unlisted);
  io.if_any("folded", cohort.is_tail);
  io.if_any("outside_total", is_outside_total);
  io("peak_count", cohort.at_peak.count);
  io("peak_bytes", cohort.at_peak.bytes);
  table(io, "levels", cohort.levels, [](auto column) {
    column("moment", &Level::moment);
    column("count", &Level::count);
    column("bytes", &Level::bytes);
  });
  if constexpr (Io::reads) {
    cohort.buffer.listed = !is_unlisted;
    cohort.is_counted = !is_outside_total;
  }
}

// An entry of History::roles.
struct RoleBand : RoleHistory {
  Role role{};
};

template <typename Io>
void keys(Io& io, Of<Io, RoleBand>& band) {
  io.required("role", band.role);
  io("lasting_bytes", band.lasting);
  io("temp_bytes", band.temporaries);
}

template <typename Io>
void role_keys(Io& io, Of<Io, History>& history) {
  std::vector<RoleBand> bands;
  bands.reserve(history.roles.size());
  for (const auto& [role, band] : history.roles) bands.push_back({band, role});
  io("roles", bands);
  if constexpr (Io::reads) {
    for (const RoleBand& band : bands) {
      if (band.temporaries.size() != history.moments.size())
        io.fail("roles", "temp_bytes for each moment");
      history.roles[band.role] = static_cast<const RoleHistory&>(band);
    }
  }
}

template <typename Io>
void keys(Io& io, Of<Io, History>& history) {
  table(io, "moments", history.moments, [](auto column) {
    column("step", &Instant::step, {0, INT32_MAX});
    column("instruction", &Instant::name);
    column("phase", &Instant::phase);
    column("live_bytes", &Instant::live);
    column("free_bytes", &Instant::free);
  });
  if constexpr (Io::reads) {
    if (history.moments.empty()) io.fail("moments", "at least one");
  }
  const Bounds moment = index_into(history.moments);
  io("peak", history.peak, moment);
  io("steps", history.steps, {1, INT32_MAX});
  io("heap_bytes", history.heap);
  table(io, "phases", history.phases, [&](auto column) {
    column("phase", &PhaseSpan::phase);
    column("first", &PhaseSpan::first, moment);
    column("last", &PhaseSpan::last, moment);
  });
  role_keys(io, history);
  io("rows", history.cohorts);
  if constexpr (Io::reads) {
    for (Cohort& cohort : history.cohorts) cohort.at_peak.moment = history.peak;
  }
  const auto box_columns = [&](auto& column) {
    column("offset_bytes", &HeapBox::offset);
    column("bytes", &HeapBox::size);
    column("first", &HeapBox::first, moment);
    column("last", &HeapBox::last, moment);
  };
  table(io, "blocks", history.blocks, [&](auto column) {
    box_columns(column);
    column("row", &HeapBox::cohort, index_into(history.cohorts));
  });
  table(io, "crowds", history.crowds, [&](auto column) { box_columns(column); });
}

}  // namespace hbmfit::json
