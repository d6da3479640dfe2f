#include "hbmfit/diagnose/holders.h"

#include <algorithm>

#include <fmt/core.h>

#include "hbmfit/base/text.h"

namespace hbmfit {
namespace {

// Without its folder and its arguments, which may be private.
std::string program_of(const ListedProcess& process) {
  std::string_view name = process.command;
  if (!contains(name, "\\")) name = name.substr(0, name.find(' '));
  return std::string(name.substr(name.find_last_of("/\\") + 1));
}

// A script may give itself any name, so only what is plainly something else is ruled out.
bool could_be_job(const Case& c, const ListedProcess& process) {
  const std::string program = lower(program_of(process));
  const bool is_tool = c.framework == Framework::iree && c.evidence.frames.empty();
  if (process.only_draws) return false;
  if (is_tool) return program.empty() || !contains_any(program, {"python", "jupyter"});
  return !contains_any(program, {"tritonserver", "ollama", "llama-server", "xorg"});
}

bool has_size_of_pool(const Case& c, Bytes held, Bytes total) {
  constexpr Bytes context = mib(1536);  // at most, with the libraries' kernels
  if (c.framework == Framework::tensorflow) return ratio(held, total) > 0.85;
  const bool has_pool = is_built_on_jax(c.framework) || c.framework == Framework::torch_xla;
  return has_pool && held >= scale(total, 0.73) && held <= scale(total, 0.75) + context;
}

// A job's script often starts by printing one.
bool opens_the_log(const Case& c, const Listing& listing) {
  constexpr std::int64_t longest_preamble = 10;  // lines
  return listing.input == c.failure.input && listing.line <= longest_preamble &&
         listing.line < c.failure.line;
}

std::optional<Crowding> crowding_on(const Case& c, const Listing& listing, std::size_t place) {
  const ListedDevice& device = listing.devices[place];
  const auto held = held_beside_job(listing, place);
  if (device.vendor == Vendor::google || has_slices(listing, place) || !held ||
      device.total <= Bytes{})
    return std::nullopt;
  Crowding crowding{place, *device.total, *held, *held};
  if (listing.moment != Moment::unknown) return crowding;

  // The job is at most one of the holders, or what no listed one accounts for.
  Bytes own = *held;
  const auto holders = holders_of(listing, place);
  for (const ListedProcess* holder : holders) own -= std::min(own, holder->bytes.value_or(Bytes{}));
  for (const ListedProcess* holder : holders) {
    if (!could_be_job(c, *holder) || holder->bytes <= own) continue;
    own = std::min(*holder->bytes, *held);
    crowding.may_be_job = holder;
  }
  crowding.looks_like_job = has_size_of_pool(c, own, crowding.total);
  if (crowding.looks_like_job || !opens_the_log(c, listing)) crowding.sure -= own;
  return crowding;
}

}  // namespace

std::optional<Crowding> crowding_of(const Case& c) {
  if (!c.evidence.listing) return std::nullopt;
  const Listing& listing = *c.evidence.listing;
  const bool is_placed = std::ranges::any_of(listing.devices, &ListedDevice::has_job);
  std::vector<Crowding> all;
  for (std::size_t i = 0; i < listing.devices.size(); ++i) {
    if (is_placed && !listing.devices[i].has_job) continue;
    if (const auto crowding = crowding_on(c, listing, i)) all.push_back(*crowding);
  }
  if (all.empty()) return std::nullopt;
  const auto weight = [](const Crowding& one) {
    const double sure = ratio(one.sure, one.total);
    return std::pair(sure > notable_share ? sure : 0, ratio(one.most, one.total));
  };
  // A job that is not told otherwise runs on the first.
  const bool first_matters = !is_placed && weight(all.front()).first > 0;
  Crowding worst = first_matters ? all.front() : std::ranges::max(all, {}, weight);
  worst.is_jobs_device = is_placed || worst.device == all.front().device;
  return worst;
}

bool is_alone(const Case& c) {
  const auto crowding = crowding_of(c);
  return crowding && ratio(crowding->most, crowding->total) <= notable_share;
}

std::string title_of(const ListedProcess& process) {
  std::vector<std::string> parts;
  if (const std::string program = program_of(process); !program.empty()) parts.push_back(program);
  if (process.age_seconds)
    parts.push_back(duration_text(static_cast<double>(*process.age_seconds)) + " old");
  return fmt::format("Process {}{}", process.pid,
                     parts.empty() ? "" : fmt::format(" ({})", join(parts, ", ")));
}

std::string source_of(const Listing& listing) {
  switch (listing.moment) {
    case Moment::before_job:
      return "Before the job started";
    case Moment::during_job:
      return "While the job ran";
    case Moment::after_job:
      return "Just after the job ended";
    case Moment::unknown:
      break;
  }
  return fmt::format("By {} ({}:{})", listing.tool, listing.input, listing.line);
}

std::vector<std::string> holder_lines(const Listing& listing, std::size_t device) {
  constexpr std::size_t most_shown = 4;
  const Bytes least = listing.devices[device].total.value_or(Bytes{}) / 50;
  std::vector<std::string> lines;
  std::int64_t smaller = 0;
  Bytes theirs;
  for (const ListedProcess* holder : holders_of(listing, device)) {
    if (holder->is_job || !holder->bytes) continue;
    if (lines.size() < most_shown && *holder->bytes > least) {
      lines.push_back(fmt::format("{} has {}.", title_of(*holder), to_string(*holder->bytes)));
    } else {
      ++smaller;
      theirs += *holder->bytes;
    }
  }
  if (theirs > least) {
    lines.push_back(
        fmt::format("{} more {} {}.", smaller, smaller == 1 ? "has" : "have", to_string(theirs)));
  }
  if (const auto rest = unaccounted_on(listing, device); rest > least * 2) {
    lines.push_back(
        fmt::format("No listed process accounts for {}. In a container, look again from the host.",
                    to_string(*rest)));
  }
  return lines;
}

std::optional<std::string> note_on_listing(const Case& c, const std::vector<Finding>& findings) {
  if (!c.evidence.listing || std::ranges::count(findings, "other-process", &Finding::cause) > 0)
    return std::nullopt;
  const Listing& listing = *c.evidence.listing;
  const bool is_pasted = listing.moment == Moment::unknown;
  if (c.failure.kind == FailureKind::none && is_pasted) {
    return fmt::format("{}:{} is {}'s listing, which `hbmfit devices` shows.", listing.input,
                       listing.line, listing.tool);
  }
  if (c.failure.kind == FailureKind::none || !is_about_device_memory(c) ||
      c.hardware.backend == Backend::tpu || c.hardware.backend == Backend::cpu || !is_alone(c))
    return std::nullopt;
  const Crowding crowding = *crowding_of(c);
  return fmt::format(
      "{}, others held at most {} of a GPU's {}, so no other process is the cause{}.",
      source_of(listing), to_string(crowding.most), to_string(crowding.total),
      is_pasted ? ", unless one ran only at the time" : "");
}

}  // namespace hbmfit
