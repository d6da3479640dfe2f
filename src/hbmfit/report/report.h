#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "hbmfit/base/omission.h"
#include "hbmfit/diagnose/diagnosis.h"
#include "hbmfit/profile/history.h"
#include "hbmfit/profile/iree_need.h"
#include "hbmfit/report/breakdown.h"
#include "hbmfit/report/text_style.h"
#include "hbmfit/search/plan.h"
#include "hbmfit/search/rewriting.h"

namespace hbmfit {

struct ModuleSummary {
  std::string name;
  std::string input;  // the file
  Bytes total;
};

// What one device, or one host, needs at a stage of the job other than the one that the profile
// describes.
struct StagePeak {
  std::string stage;  // "prefill", "init", "eval", or the name of a dump's module
  std::string when;   // completes "The job needs 3 GiB ...": "to prefill a whole context"
  Bytes bytes;        // with all that stays on the device meanwhile
  Bytes low;          // its range
  Bytes high;
  std::string advice{};             // a sentence on what to do if it does not fit
  std::optional<Bytes> host_ram{};  // if it is a host that needs this: what the host has
};

// That a program's total is the real compiler's, and what had been estimated.
struct Verification {
  std::string compiler;  // "XLA of JAX 0.12.1, for an absent H100"
  Bytes estimate;
  Bytes low;  // its range
  Bytes high;
};

// The answer about one job. Renderers only format it.
struct Report {
  Verdict verdict = Verdict::unknown;
  Evidence evidence;
  Stage stage = Stage::unknown;
  Framework framework = Framework::unknown;  // that the advice is worded for
  Slice hardware;
  Basis hardware_basis = Basis::read;     // `derived` if the kind is known by its capacity
  std::vector<const Device*> candidates;  // the kinds that have this capacity, if several do
  std::vector<ModuleSummary> modules;     // the one explained, and then the others, largest first
  Profile profile;
  Diagnosis diagnosis;
  std::vector<std::string> warnings;
  std::optional<Setup> setup{};          // of an estimate
  std::optional<Search> search{};        // of `plan`; the rest of the report is about the best plan
  std::optional<Rewriting> rewriting{};  // of `fit`; the rest is about the program that it wrote
  std::optional<IreeNeed> iree{};        // of an IREE module at the stream phase
  // Both count against the verdict; see verdict.h.
  std::vector<StagePeak> peaks{};
  std::vector<Omission> omissions{};
  std::optional<Verification> verification{};  // of --verify
  // What the page draws, if the report was read back from JSON. A fresh one has `profile.stays`.
  std::optional<History> saved_history{};
};

struct View {
  // How many buffers or groups to show: by default what fits a screen, or in JSON all.
  std::optional<std::size_t> top{};
  std::vector<Key> by{};  // a breakdown in place of the usual table
};

// Each ends with a newline.
std::string report_text(const Report& report, const TextStyle& style, const View& view = {});
std::string report_markdown(const Report& report, const View& view = {});
std::string report_json(const Report& report, const View& view = {});

}  // namespace hbmfit
