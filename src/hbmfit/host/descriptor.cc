#include "hbmfit/host/descriptor.h"

#include <array>
#include <cerrno>
#include <system_error>

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include "hbmfit/base/error.h"

namespace hbmfit::probe {

Descriptor::Descriptor(int number) {
  constexpr int lowest = 8;  // which leaves a relay the numbers below for its own
  if (number >= 0) number_ = fcntl(number, F_DUPFD_CLOEXEC, lowest);
  const int problem = errno;
  if (number >= 0) ::close(number);
  errno = problem;
  if (number_ < 0) fail_with_errno("open a pipe or a terminal");
}

void Descriptor::close() {
  if (number_ >= 0) ::close(std::exchange(number_, -1));
}

Pipe make_pipe() {
  std::array ends = {-1, -1};
#ifdef __linux__
  const int result = pipe2(ends.data(), O_CLOEXEC);
#else
  const int result = pipe(ends.data());
#endif
  if (result != 0) fail_with_errno("open a pipe");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

void never_block(const Descriptor& file) {
  fcntl(file.number(), F_SETFL, fcntl(file.number(), F_GETFL) | O_NONBLOCK);
}

void fail_with_errno(const char* action) {
  throw Error(fmt::format("cannot {}: {}", action, std::generic_category().message(errno)));
}

}  // namespace hbmfit::probe
