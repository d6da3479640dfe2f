#include "hbmfit/job/job.h"

#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/argument.h"
#include "hbmfit/base/decimal.h"
#include "hbmfit/frameworks/pool.h"
#include "hbmfit/hardware/vendor.h"

namespace hbmfit {
namespace {

double parse_fraction(std::string_view text) {
  text = trim(text);
  const bool is_percent = text.ends_with('%');
  text.remove_suffix(is_percent ? 1 : 0);
  const double value = parse_decimal(text).value_or(0) / (is_percent ? 100 : 1);
  const bool is_share = value >= 0.01 && value <= 1;  // and so not NaN
  if (!is_share) throw Error("expected a fraction up to 1, such as 0.9");
  return value;
}

}  // namespace

Bytes parse_capacity(std::string_view text) {
  const auto size = parse_size(text);
  if (!size || size->bytes < mib(1) || size->bytes > gib(1 << 20))
    throw Error("expected a size with its unit, such as 24GiB, of 1 MiB or more");
  return size->bytes;
}

std::int64_t parse_count(std::string_view text) {
  const auto count = parse_typed_count(text);
  if (!count || *count < 1 || *count > std::int64_t{1} << 40)
    throw Error("expected a whole number from 1 up, such as 4096 or 4k");
  return *count;
}

std::optional<Release> jax_release_of(const JobOptions& options) {
  if (!options.jax_version) return std::nullopt;
  return read_argument("--jax-version", *options.jax_version, parse_release);
}

std::optional<double> mem_fraction_of(const JobOptions& options) {
  if (!options.mem_fraction) return std::nullopt;
  return read_argument("--mem-fraction", *options.mem_fraction, parse_fraction);
}

Target target_of(const JobOptions& options, Framework framework,
                 const std::optional<Slice>& slice) {
  Target target{slice ? *slice : options.hardware ? parse_slice(*options.hardware) : Slice{}};
  if (options.slices) target.slices = parse_slice_count(*options.slices);
  devices_across(target.hardware, target.slices);  // refuses too many
  constexpr double vllms_share = 0.92;
  const std::optional<double> share = mem_fraction_of(options);
  target.jax = jax_release_of(options);
  const Device* const device = target.hardware.device;
  if (options.memory) {
    target.capacity =
        scale(read_argument("--memory", *options.memory, parse_capacity), share.value_or(1));
  } else if (device != nullptr && (share || framework == Framework::vllm)) {
    target.capacity = scale(device->usable, share.value_or(vllms_share));
  } else if (device != nullptr && device->backend == Backend::gpu && !is_trainium(device)) {
    DefaultPool pool = default_pool(device->usable, framework, target.jax);
    target.capacity = pool.limit;
    target.capacity_note = std::move(pool.note);
  } else if (device != nullptr) {
    target.capacity = device->usable;
  }
  return target;
}

std::optional<Bytes> host_memory_of(const JobOptions& options) {
  if (!options.host_memory) return std::nullopt;
  return read_argument("--host-memory", *options.host_memory, parse_capacity);
}

void add_offload(const std::optional<Bytes>& host_memory, Report& report) {
  const Device* const device = report.hardware.device;
  const auto ram = host_memory || device == nullptr ? host_memory : device->host_memory;
  const Bytes each = report.profile.program->host.value_or(Bytes{});
  if (!ram || each == Bytes{}) return;
  const Bytes need = each * std::min<std::int64_t>(device != nullptr ? device->host_devices : 1,
                                                   report.profile.devices.value_or(1));
  report.peaks.push_back({"offload", "for what it offloads", need, need, need, {}, ram});
}

std::vector<std::string> hardware_arguments(const JobOptions& options, const Slice& slice) {
  std::vector<std::string> words;
  const auto add = [&](const char* option, const JobOptions::Text& text) {
    if (text) words.insert(words.end(), {option, *text});
  };
  const bool is_given = options.hardware && parse_slice(*options.hardware).devices == slice.devices;
  add("--on", is_given || slice.device == nullptr || !slice.devices
                  ? options.hardware
                  : fmt::format("{}:{}", slice.device->kind, *slice.devices));
  add("--slices", options.slices);
  add("--memory", options.memory);
  add("--mem-fraction", options.mem_fraction);
  add("--jax-version", options.jax_version);
  add("--framework", options.framework);
  add("--host-memory", options.host_memory);
  return words;
}

void judge(Report& report) {
  Profile& profile = report.profile;
  const Bytes need = profile.program->total + profile.program->constants.value_or(Bytes{});
  profile.gap.reset();
  if (profile.capacity && need > *profile.capacity) profile.gap = need - *profile.capacity;
  profile.gap_is_all = profile.gap.has_value();
  report.verdict = verdict_on(profile);
  report.diagnosis = diagnose({report.evidence, report.evidence.failure, profile, report.stage,
                               report.framework, report.hardware});
}

Report report_of(Estimate estimate, const Target& target, Framework framework) {
  Report report{.framework = framework,
                .hardware = target.hardware,
                .profile = std::move(estimate.profile),
                .warnings = std::move(estimate.doubts),
                .omissions = std::move(estimate.omissions)};
  report.evidence.framework = framework;
  report.evidence.backend = target.hardware.backend;
  report.hardware.devices = devices_across(target.hardware, target.slices);
  Profile& profile = report.profile;
  if (!report.hardware.devices) report.hardware.devices = profile.devices.value_or(1);
  profile.capacity = target.capacity;
  judge(report);
  if (!target.capacity_note.empty()) report.diagnosis.notes.push_back(target.capacity_note);
  return report;
}

}  // namespace hbmfit
