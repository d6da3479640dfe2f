#include "progress_line.h"

#include <chrono>
#include <cstdio>
#include <system_error>

#include <fmt/core.h>

#include "hbmfit/base/bytes.h"
#include "hbmfit/base/text.h"
#include "terminal.h"

namespace hbmfit::app {
namespace {

using namespace std::chrono_literals;

// Empty while a person types or a running job writes: the terminal is theirs then.
std::string activity(const Progress& progress) {
  const Bytes read{progress.bytes_read};
  const Bytes size{progress.file_bytes};
  if (const std::int64_t tried = progress.setups_tried; tried > 0)
    return fmt::format("Searching: {} tried", count_of(tried, "set-up"));
  if (!progress.is_reading) return "Working";
  if (size.count > 0) return fmt::format("Reading: {} of {}", to_string(read), to_string(size));
  return read < mib(64) ? "" : "Reading: " + to_string(read);
}

// Progress that cannot be written is no reason to fail.
void replace_line(const std::string& text) { std::fputs(("\r" + text + "\x1B[K").c_str(), stderr); }

void paint(const std::future<void>& stop, const Progress& progress) {
  const auto start = std::chrono::steady_clock::now();
  bool has_painted = false;
  for (auto pause = 1000ms; stop.wait_for(pause) == std::future_status::timeout; pause = 200ms) {
    const std::string text = activity(progress);
    if (text.empty() || !is_in_foreground()) continue;
    replace_line(fmt::format("{} ({} s)", text, (std::chrono::steady_clock::now() - start) / 1s));
    has_painted = true;
  }
  if (has_painted) replace_line("");
}

}  // namespace

ProgressLine::ProgressLine() {
  if (!can_redraw()) return;
  try {
    painter_ = std::async(std::launch::async, paint, stop_.get_future(), std::cref(progress_));
  } catch (const std::system_error&) {
    return;  // with no thread to spare, the work goes on unseen
  }
}

}  // namespace hbmfit::app
