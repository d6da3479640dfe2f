#pragma once

#include <future>

#include "hbmfit/base/progress.h"

namespace hbmfit::app {

// While it lives, work that takes more than a second shows how far it is on standard error, if that
// is a terminal. The line is erased at the end.
class ProgressLine {
 public:
  ProgressLine();

 private:
  Progress progress_;
  ProgressScope scope_{&progress_};
  // Destroying the promise tells the painter to stop, and destroying its future waits for that.
  std::future<void> painter_;
  std::promise<void> stop_;
};

template <typename Work>
auto with_progress(Work work) {
  const ProgressLine line;
  return work();
}

}  // namespace hbmfit::app
