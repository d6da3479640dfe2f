#include "hbmfit/search/fit/fit_program.h"

#include "hbmfit/base/error.h"
#include "hbmfit/frameworks/pool.h"
#include "hbmfit/hardware/vendor.h"
#include "hbmfit/rewrite/shard.h"
#include "hbmfit/search/program_search.h"

namespace hbmfit {
namespace {

FitGoal goal_of(const FitProblem& problem) {
  FitGoal goal{.capacity = problem.leanest ? Bytes{} : *problem.target.capacity,
               .caution = problem.leanest ? 0 : problem.caution};
  constexpr double share_of_peak = 0.5;  // that a matrix product reaches
  if (const Device* const device = problem.target.hardware.device;
      device != nullptr && device->flops > 0) {
    goal.speeds.flops = share_of_peak * device->flops;
    goal.speeds.memory = device->memory_speed;
    goal.speeds.elements =
        goal.speeds.flops * compiler::Speeds().elements / compiler::Speeds().flops;
  }
  // A few cores, whose products are slow beside their memory.
  if (problem.target.hardware.backend == Backend::cpu)
    goal.speeds = {.flops = 1e11, .memory = 2e10, .elements = 4e9};
  // On a tiny program, launches would outweigh all else.
  if (problem.leanest) goal.speeds.launch_seconds = 0;
  goal.speeds.pads_groups = problem.target.hardware.backend != Backend::tpu;
  goal.may_offload = problem.may_offload && problem.target.hardware.backend != Backend::cpu &&
                     !problem.heuristics.only_checkpoints;
  goal.heuristics = problem.heuristics;
  return goal;
}

FitAnswer with_edits(const FitProblem& problem, const ProgramChanges& changes) {
  const Mesh& own = problem.lowered.graph.signature.mesh;
  const bool is_changed =
      changes.mesh.value_or(own) != own || !changes.shard.empty() || !changes.donate.empty();
  const compiler::Graph graph = is_changed ? with_shardings(problem.graph, problem.lowered,
                                                            changed(problem.lowered, changes).graph)
                                           : problem.graph;
  const Oracle oracle = problem.oracle ? problem.oracle : estimator_for(problem.compiled_for);
  return {changes, search_edits(graph, oracle, goal_of(problem))};
}

// The fastest shardings that fit without an edit, or else the leanest.
ProgramChanges best_shardings(const FitProblem& problem, const ProgramChanges& given) {
  Target target = problem.target;
  if (problem.leanest) target.capacity = Bytes{1};
  const Candidates found = search_program(problem.lowered, target, given);
  ProgramChanges changes = (has_sure_plan(found) ? found.fitting.front() : *found.leanest).changes;
  if (changes.mesh == problem.lowered.graph.signature.mesh) changes.mesh.reset();
  return changes;
}

}  // namespace

Target as_compiled(Target target, Framework framework) {
  const Device* const device = target.hardware.device;
  if (device == nullptr || framework == Framework::iree) {
    target.capacity.reset();
    return target;
  }
  const Bytes own = device->backend == Backend::gpu && !is_trainium(device)
                        ? default_pool(device->usable, framework, std::nullopt).limit
                        : device->usable;
  target.capacity = std::max(own, target.capacity.value_or(own));
  return target;
}

FitAnswer fit_program(const FitProblem& problem) {
  const compiler::Signature& own = problem.lowered.graph.signature;
  const auto devices = devices_across(problem.target.hardware, problem.target.slices);
  ProgramChanges given = problem.given;
  given.grad_accum = 1;
  given.may_donate = false;
  const bool is_for_others = !given.mesh && devices && *devices != own.devices;
  if (is_for_others && problem.may_reshard) {
    try {
      return with_edits(problem, best_shardings(problem, given));
    } catch (const Error&) {
      if (*devices < own.devices) throw;  // with more, it can still run on its own few
    }
  }
  // Its caller has placed the arguments, so they are left so unless that is not enough.
  FitAnswer answer = with_edits(problem, given);
  if (answer.fitted.fits || !problem.may_reshard || is_for_others ||
      (own.devices == 1 && !given.mesh))
    return answer;
  try {
    if (!given.mesh) given.mesh = own.mesh;
    const ProgramChanges changes = best_shardings(problem, given);
    if (changes.shard.size() == given.shard.size()) return answer;
    FitAnswer other = with_edits(problem, changes);
    const Bytes saved =
        high_of(answer.fitted.after().totals) - high_of(other.fitted.after().totals);
    other.fitted.candidates += answer.fitted.candidates;
    std::ranges::copy(answer.fitted.versions, std::back_inserter(other.fitted.versions));
    if (other.fitted.fits ||
        ratio(saved, answer.fitted.after().totals.total) > problem.heuristics.least_gain)
      return other;
  } catch (const Error&) {
    return answer;  // those shardings cannot be written
  }
  return answer;
}

}  // namespace hbmfit
