#include "hbmfit/diagnose/graph_notes.h"

#include <fmt/core.h>

#include "hbmfit/base/text.h"
#include "hbmfit/evidence/graphs.h"

namespace hbmfit {

std::vector<std::string> notes_on_graphs(const Case& c) {
  if (!c.evidence.graphs || c.failure.kind != FailureKind::none) return {};
  const Graphs& graphs = *c.evidence.graphs;
  std::vector<std::string> notes;
  if (const auto& sizes = graphs.largest) {
    notes.push_back(fmt::format(
        "The largest compiled graph (line {}) needs {}: {} of inputs, {} of outputs less {} that "
        "reuse an input, {} of intermediates and {} of code.",
        sizes->line, to_string(need_of(*sizes)), to_string(sizes->arguments),
        to_string(sizes->outputs), to_string(sizes->aliased), to_string(sizes->temporaries),
        to_string(sizes->code)));
  }
  if (const Compiling compiling = compiling_of(graphs); compiling == Compiling::settled) {
    notes.push_back(fmt::format(
        "The log shows {}. That is the usual slow start, and the graphs do not keep changing.",
        compilations_text(graphs)));
  } else if (compiling == Compiling::unclear && !graphs.readings.empty()) {
    notes.push_back(fmt::format(
        "The log shows {}, which does not tell a slow start from graphs that keep changing. Run "
        "20 steps or more with `XLA_METRICS_FILE=metrics.txt`, and explain that file.",
        compilations_text(graphs)));
  }
  if (graphs.value_reads > 0) {
    notes.push_back(fmt::format(
        "`aten::_local_scalar_dense` is no missing lowering: it counts {}, as by `.item()` or an "
        "`if` on a tensor. Each runs what is pending, so read values after the step's sync.",
        count_of(graphs.value_reads, "value read")));
  }
  return notes;
}

}  // namespace hbmfit
