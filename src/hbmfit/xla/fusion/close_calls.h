#pragma once

namespace hbmfit::compiler {

// Where the smallest difference between our graph and XLA's would change what fusion writes out.
struct CloseCalls {
  // The arrays that are written only because XLA limits the size of a kernel, together.
  double cut_bytes = 0;
  // The largest array that is computed again in each of its readers, for next to no gain.
  double repeated_bytes = 0;
};

}  // namespace hbmfit::compiler
