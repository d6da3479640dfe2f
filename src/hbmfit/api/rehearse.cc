#include "hbmfit/api/rehearse.h"

#include <algorithm>
#include <filesystem>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hbmfit/base/argument.h"
#include "hbmfit/base/data.h"
#include "hbmfit/base/error.h"
#include "hbmfit/base/input.h"
#include "hbmfit/base/limits.h"
#include "hbmfit/base/text.h"
#include "hbmfit/hardware/topology.h"
#include "hbmfit/host/agent.h"
#include "hbmfit/host/isolation.h"
#include "hbmfit/host/output.h"
#include "hbmfit/host/platform.h"
#include "hbmfit/host/python.h"
#include "hbmfit/job/job.h"
#include "hbmfit/job/rehearsal.h"

namespace hbmfit {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::int64_t default_steps = 200;
constexpr std::int64_t default_seconds = 300;
// The agent stops the script on time, and writes its record. This is for a command without one.
constexpr std::int64_t seconds_of_grace = 15;

// As python/hbmfit/_agent/hardware.py takes it.
Json description_of(const Target& target) {
  Slice slice = target.hardware;
  if (slice.backend == Backend::unknown) throw Error("give the hardware, such as --on h100:8");
  if (!target.capacity) throw Error("that hardware has no fixed memory; give --memory");
  if (!slice.devices && slice.backend == Backend::tpu)
    throw Error(fmt::format("--on: give a slice, such as {}:8", slice.device->kind));
  if (!slice.devices) slice.devices = 1;
  const Topology topology = topology_of(slice);
  Json places = Json::array();
  for (const std::int64_t id : listed_devices(topology)) places.push_back(place_of(topology, id));
  const Device* const device = slice.device;
  const std::string kind = device != nullptr ? device->kind : "cpu";
  const Json gpu = Json::parse(data::gpu_targets()).at("devices").value(kind, Json::object());
  return {{"capability", gpu.value("capability", "")},
          {"platform", to_string(slice.backend)},
          {"kind", kind},
          {"name", device != nullptr ? device->name : "cpu"},
          {"places", places},
          {"slices", target.slices},
          {"host_devices", device != nullptr ? device->host_devices : *slice.devices},
          {"capacity", target.capacity->count}};
}

std::string text_in(const fs::path& file) {
  return read_all(*open_file(file), limits::program_bytes);
}

std::vector<HeldArrays> arrays_in(const Json& list) {
  std::vector<HeldArrays> arrays;
  for (const Json& own : list)
    arrays.push_back({printable(own.at(0).get<std::string>()), Bytes{own.at(1)}, own.at(2)});
  return arrays;
}

// Adds one process's record, as python/hbmfit/_agent/record.py writes it.
void add_record(const Json& record, const fs::path& folder, Rehearsal& rehearsal) {
  for (const Json& own : record.at("programs")) {
    const std::string name = own.at("name");
    rehearsal.programs.push_back({name, name + ".mlir", text_in(folder / (name + ".mlir")),
                                  printable(own.at("line").get<std::string>()), own.at("calls"),
                                  own.at("is_eager"), own.at("is_large"),
                                  arrays_in(own.at("beside"))});
  }
  rehearsal.most_held = arrays_in(record.at("most_held"));
  rehearsal.growth = arrays_in(record.at("growth"));
  rehearsal.is_finished = record.at("is_finished");
  record.at("notes").get_to(rehearsal.notes);
  record.at("warnings").get_to(rehearsal.warnings);
  record.at("omissions").get_to(rehearsal.omissions);
  record.at("limits").get_to(rehearsal.limits);
}

std::string text_of(const probe::IsolatedEnding& ending) {
  return ending.timed_out ? "was ended at the time limit, which --timeout sets"
                          : fmt::format("exited with status {}", ending.status);
}

// The script's own settings fill those that `job` lacks.
Rehearsal rehearsal_in(const fs::path& folder, const probe::IsolatedEnding& ending,
                       JobOptions& job) {
  if (fs::exists(folder / "refusal")) throw Error(printable(text_in(folder / "refusal")));
  std::vector<fs::path> processes;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with("process-")) processes.push_back(entry);
  }
  if (processes.empty()) {
    throw Error(fmt::format("the command {}, and had run no JAX program.{}", text_of(ending),
                            ending.status == 0
                                ? " Its Python must heed PYTHONPATH, so leave out -E, -I and -S"
                                : " If it must download something first, give --allow-network"));
  }
  // Others are likely to be workers that load data.
  const fs::path main = *std::ranges::max_element(processes, {}, [](const fs::path& own) {
    return std::pair(fs::exists(own / "large"), std::distance(fs::directory_iterator(own), {}));
  });
  if (!fs::exists(main / "record.json"))
    throw Error(fmt::format("the script {} before its rehearsal was recorded", text_of(ending)));
  Rehearsal rehearsal;
  const Json record = Json::parse(text_in(main / "record.json"));
  add_record(record, main, rehearsal);
  if (const std::string python = record.at("python"); job.verify && fs::exists(python))
    set_own_python(python);
  if (!job.jax_version) job.jax_version = record.at("jax");
  if (!job.mem_fraction && !job.memory && record.contains("mem_fraction"))
    job.mem_fraction = record.at("mem_fraction");
  if (ending.status != 0) {
    rehearsal.is_finished = false;
    rehearsal.omissions.insert(
        rehearsal.omissions.begin(),
        fmt::format("The script {}, so the rest of it was not rehearsed. A made-up value, or the "
                    "lack of a network, may be the cause.",
                    text_of(ending)));
  }
  if (std::ranges::count_if(processes, [](const auto& own) { return fs::exists(own / "large"); }) >
      1)
    rehearsal.omissions.emplace_back(
        "Several processes ran large programs, and only one is reported. Rehearse each alone.");
  return rehearsal;
}

void check_empty_folder(const std::string& folder) {
  std::error_code ignored;
  if (folder.empty() || (fs::exists(folder, ignored) &&
                         !(fs::is_directory(folder, ignored) && fs::is_empty(folder, ignored))))
    throw Error(fmt::format("--save-programs '{}': name a new or empty folder", folder));
}

void save_programs(const fs::path& folder, Rehearsal& rehearsal) {
  fs::create_directories(folder);
  for (RehearsedProgram& program : rehearsal.programs) {
    if (program.is_eager && !program.is_large) continue;
    program.file = folder / program.file;
    write_file(program.file, program.stablehlo);
  }
  rehearsal.notes.push_back(fmt::format(
      "The programs are in `{}`, for `hbmfit plan` and `hbmfit fit`.", folder.string()));
}

}  // namespace

Report rehearse(const std::vector<std::string>& command, const RehearseOptions& options) {
  probe::require_linux("rehearse", "hbmfit.jax.estimate and hbmfit.jax.fit take the step itself");
  if (command.empty()) throw Error("no command was given");
  const auto count = [](const char* name, const JobOptions::Text& text, std::int64_t otherwise) {
    return text ? read_argument(name, *text, parse_count) : otherwise;
  };
  const std::int64_t seconds =
      std::min<std::int64_t>(count("--timeout", options.timeout, default_seconds), 1 << 24);
  if (options.save_programs) check_empty_folder(*options.save_programs);
  host_memory_of(options.job);  // a slip must not wait for the script
  const Target target = target_of(options.job, Framework::jax);
  Json request = {{"task", "rehearse"},
                  {"hardware", description_of(target)},
                  {"steps", count("--steps", options.steps, default_steps)},
                  {"is_brisk", !options.steps},
                  {"seconds", seconds},
                  {"hbmfit", options.hbmfit},
                  {"options", hardware_arguments(options.job, target.hardware)}};

  const probe::Agent agent;
  request["folder"] = agent.folder();
  std::vector<std::string> variables = agent.variables(request.dump());
  variables.insert(variables.end(), {"JAX_PLATFORMS=cpu", "TPU_SKIP_MDS_QUERY=1"});
  std::optional<probe::Isolation> isolation;
  if (!options.no_isolation) {
    isolation = {agent.folder(), options.allow_network};
    // Else these wait for their servers, or fail.
    variables.emplace_back("WANDB_MODE=disabled");
    if (!options.allow_network) variables.emplace_back("HF_HUB_OFFLINE=1");
  }
  const probe::IsolatedEnding ending = probe::run_isolated(
      command, variables, isolation, std::chrono::seconds(seconds + seconds_of_grace));
  if (!ending.refusal.empty()) {
    throw Error(
        fmt::format("the script was not run, since this system does not let it be isolated ({}). "
                    "--no-isolation goes ahead, and lets it write and send made-up values",
                    ending.refusal));
  }
  if (!ending.start_error.empty())
    throw Error(fmt::format("{}: cannot be run: {}", command.front(), ending.start_error));

  JobOptions job = options.job;
  Rehearsal rehearsal = rehearsal_in(agent.folder(), ending, job);
  if (options.save_programs) save_programs(*options.save_programs, rehearsal);
  return report_on(rehearsal, job);
}

}  // namespace hbmfit
