#include "hbmfit/api/fit.h"

#include <fmt/core.h>

#include "hbmfit/base/error.h"
#include "hbmfit/base/limits.h"
#include "hbmfit/base/naming.h"
#include "hbmfit/base/text.h"
#include "hbmfit/host/model_files.h"
#include "hbmfit/host/xla_compiler.h"
#include "hbmfit/ir/write.h"
#include "hbmfit/job/iree_fit.h"
#include "hbmfit/job/iree_job.h"
#include "hbmfit/job/job.h"
#include "hbmfit/job/load/inputs.h"
#include "hbmfit/job/model.h"
#include "hbmfit/job/program_run.h"
#include "hbmfit/job/verify.h"
#include "hbmfit/read/format.h"
#include "hbmfit/read/mlir/graph.h"
#include "hbmfit/read/mlir/mlir.h"
#include "hbmfit/report/fit_report.h"
#include "hbmfit/search/fit/fit_program.h"
#include "hbmfit/search/fit/wording.h"
#include "hbmfit/search/iree/rewrite.h"
#include "hbmfit/search/program_wording.h"

namespace hbmfit {
namespace {

Editable read_editable(const Input& input) {
  if (input.format == Format::mlir) return read_graph(*input.stream);
  if (is_for_iree(input.format)) {
    // It may have IREE's globals around it.
    std::string text =
        input.format == Format::iree_mlir ? read_all(*input.stream, limits::program_bytes) : "";
    if (contains(text, "stablehlo.")) return read_graph(*open_memory(std::move(text)));
    throw Error(
        "is not StableHLO, which is all that fit can rewrite. Export the model as StableHLO, or "
        "run `hbmfit plan` on this module");
  }
  throw Error(
      "is not StableHLO as text. Save the program with open(\"step.mlir\", \"w\").write("
      "jax.jit(step).lower(*args).as_text(debug_info=True))");
}

class Fitter {
 public:
  Fitter(Editable editable, const std::string& input, const FitOptions& options)
      : graph_(std::move(editable.graph)),
        job_(job_of(std::move(editable.program), input, options.job)),
        options_(options),
        target_(target_of(options.job, job_.framework)),
        compiled_for_(as_compiled(target_, job_.framework)) {}

  // With the compiler to ask, the estimate need only probably fit. Each miss shows by how much it
  // is too low for this program.
  Fit run() const {
    constexpr int most_compiles = 4;
    constexpr double margin = 0.96;
    FitProblem problem{graph_,
                       job_.lowered,
                       target_,
                       compiled_for_,
                       given_changes(job_, target_),
                       options_.leanest,
                       !options_.keep_shardings,
                       options_.job.verify ? 0.0 : 1.0};
    if (job_.framework == Framework::iree) use_iree(problem, {}, {});
    for (int count = 1;; ++count) {
      FitAnswer answer = naming(job_.input, [&] { return fit_program(problem); });
      answer.fitted.graph.signature.is_rewritten |= !answer.fitted.edits.empty();
      std::string text = write_stablehlo(answer.fitted.graph);
      if (!options_.job.verify) return finished(std::move(text), answer, std::nullopt);
      const CompiledSizes sizes = naming(job_.input + ": --verify", [&] {
        return options_.compiler ? options_.compiler(text) : compile_with_xla(text, target_);
      });
      if (!answer.fitted.fits || count == most_compiles ||
          (sizes.refusal.empty() && sizes.total <= *target_.capacity))
        return finished(std::move(text), answer, sizes);
      const double short_by =
          sizes.total > *target_.capacity ? ratio(*target_.capacity, sizes.total) : margin * margin;
      problem.target.capacity = scale(answer.fitted.after().totals.total, margin * short_by);
    }
  }

 private:
  Report estimated(const ProgramJob& job) const {
    Prediction made = predict({job.lowered.graph}, compiled_for_);
    return report_on(job, target_, {}, Check::none, &made);
  }

  Rewriting rewriting_of(const FitAnswer& answer) const {
    const Fitted& fitted = answer.fitted;
    const Estimate before =
        estimate_of(predict({job_.lowered.graph}, compiled_for_), job_.lowered.program,
                    fitted.edits.empty() ? Coverage::peak : Coverage::whole_run);
    Rewriting rewriting{
        .edits = summaries_of(fitted, job_.lowered.program, before.profile, job_.framework),
        .before = {before.profile.program->total, before.step_seconds},
        .curve = best_trade_offs(fitted.versions),
        .is_leanest = !fitted.fits,
        .candidates = fitted.candidates};
    for (const Row& row : rows_of(before.profile))
      rewriting.rows_before.push_back({std::string(to_string(row.role)), row.bytes});
    const ProgramChanges& changes = answer.changes;
    if (!changes.mesh && changes.shard.empty() && changes.donate.empty()) return rewriting;
    EditSummary sharding{
        .kind = "shard",
        .summary = "Uses " + summary_of(job_.lowered, changes),
        .saving = rewriting.before.total - fitted.before.totals.total,
        .by_hand = join(lines_to_paste(job_.lowered, changes, job_.framework, target_), "\n")};
    if (before.step_seconds) sharding.seconds = *fitted.before.step_seconds - *before.step_seconds;
    rewriting.edits.insert(rewriting.edits.begin(), std::move(sharding));
    return rewriting;
  }

  Fit finished(std::string text, const FitAnswer& answer,
               const std::optional<CompiledSizes>& sizes) const {
    JobOptions options = options_.job;
    options.batch_axis.reset();
    Report report = estimated(job_of(read_stablehlo(*open_memory(text)), job_.input, options));
    warn_of_idle_devices(*report.hardware.devices, target_,
                         "No way was found to share out its work.", report.warnings);
    if (Setup& setup = *report.setup; setup.batch) {  // loops over its blocks may hide the batch
      const Setup own =
          setup_of(job_.lowered, changed(job_.lowered, answer.changes).graph, answer.changes);
      setup.batch = own.batch;
      setup.per_device_batch = own.per_device_batch;
      setup.batch_axis = own.batch_axis;
    }
    if (sizes) apply_compiled(*sizes, report);
    if (job_.framework == Framework::iree) {
      report.omissions.push_back(
          {Omission::Kind::unknown_size,
           "iree-compile is not on PATH, so the sizes are those that XLA would take. `pip install "
           "iree-base-compiler` installs it.",
           true});
    }
    report.rewriting = rewriting_of(answer);
    return {std::move(text), settled_fit(std::move(report))};
  }

  compiler::Graph graph_;
  ProgramJob job_;
  const FitOptions& options_;
  Target target_;
  Target compiled_for_;
};

Fit fit_stream(std::unique_ptr<Stream> stream, const std::string& input,
               const FitOptions& options) {
  const JobOptions& job = options.job;
  if (job.batch || job.per_device_batch || job.grad_accum) {
    throw Error(fmt::format(
        "{}: fit keeps the program's batch, and takes it in parts by itself where that is exact",
        job.batch              ? "--batch"
        : job.per_device_batch ? "--per-device-batch"
                               : "--grad-accum"));
  }
  const Input program = naming(input, [&] { return identify(std::move(stream)); });
  Editable editable = naming(input, [&] { return read_editable(program); });
  if (!options.leanest && !target_of(job, Framework::unknown).capacity)
    throw Error("say what it must fit: give --on with a kind of device, --memory, or --leanest");
  if ((job.framework || !is_for_iree(program.format)) && !is_iree_job(options.iree_flags, job))
    return Fitter(std::move(editable), input, options).run();

  refuse_options_of_xla(job);
  if (const auto compiler = IreeCompiler::find())
    return fit_with_iree(std::move(editable), input, options, *compiler);
  if (job.verify)
    throw Error("--verify: iree-compile is not on PATH; `pip install iree-base-compiler`");
  FitOptions estimated = options;
  estimated.job.framework = "iree";
  return Fitter(std::move(editable), input, estimated).run();
}

}  // namespace

Fit fit(const std::string& path, const FitOptions& options) {
  const std::string input = name_of_input(path);
  if (names_model(path)) {
    throw Error(fmt::format(
        "{}: {}. fit rewrites a program, as StableHLO; for a model, hbmfit plan finds settings "
        "that fit",
        input, model_files::is_file(path) ? "describes a model" : "there is no such file"));
  }
  return fit_stream(naming(input, [&] { return open_file(path); }), input, options);
}

Fit fit_text(std::string program, const std::string& input, const FitOptions& options) {
  return fit_stream(open_memory(std::move(program)), input, options);
}

}  // namespace hbmfit
