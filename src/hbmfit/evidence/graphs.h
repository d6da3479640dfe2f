#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hbmfit/base/bytes.h"

namespace hbmfit {

// What PyTorch/XLA's metrics reports and its PT_XLA_DEBUG output say about a job's graphs.
struct Graphs {
  struct Reading {
    std::int64_t steps = 0;
    std::int64_t compilations = 0;  // since the job started
  };
  struct Fallback {
    std::string operation;  // "aten::nonzero"
    std::int64_t count = 0;
    std::int64_t line = 0;
  };
  struct Sizes {
    Bytes arguments, outputs, aliased, temporaries, code;
    std::int64_t line = 0;
  };

  std::vector<Reading> readings{};    // oldest first; no steps if the log does not count them
  std::vector<Fallback> fallbacks{};  // the commonest first
  std::int64_t value_reads = 0;       // as by .item()
  std::int64_t early_runs = 0;        // a value was wanted before the step's end
  std::string early_place{};          // where that was most often: "forward (model.py:12)"
  std::optional<Sizes> largest{};
};

Bytes need_of(const Graphs::Sizes& sizes);

// Every job compiles in its first steps, as its optimizer's state comes into being.
enum class Compiling { unclear, settled, recurring };
Compiling compiling_of(const Graphs& graphs);

// "21 compilations in 20 steps, 10 of them in the last 10". There must be a reading.
std::string compilations_text(const Graphs& graphs);

}  // namespace hbmfit
