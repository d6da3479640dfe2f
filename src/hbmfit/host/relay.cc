#include "hbmfit/host/relay.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <optional>

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

namespace hbmfit::probe {
namespace {

// A relay's descriptors. It is a fork of a process that may have threads, so it makes only system
// calls, and allocates nothing.
constexpr int source = 0;
constexpr int target = 1;
constexpr int copy = 2;
constexpr int running = 3;  // at its end once the job has ended
constexpr int problems = 4;

void close_from(int first) {
#ifdef __linux__
  constexpr long close_range_call = 436;  // on x86-64 and Arm alike; older headers lack it
  if (syscall(close_range_call, first, ~0U, 0) == 0) return;
#endif
  const long end = std::min(sysconf(_SC_OPEN_MAX), 1L << 16);
  for (int number = first; number < end; ++number) close(number);
}

// Gives 0, or errno. A full file that does not block is waited for, `patience` ms at a time.
int write_all(int file, std::span<const char> bytes, int patience) {
  while (!bytes.empty()) {
    const ssize_t count = write(file, bytes.data(), bytes.size());
    pollfd room = {file, POLLOUT, 0};
    if (count >= 0) {
      bytes = bytes.subspan(count);
    } else if (errno != EINTR && (errno != EAGAIN || poll(&room, 1, patience) == 0)) {
      return errno;
    }
  }
  return 0;
}

// curses sets the modes of its output's terminal, and means those of its input's.
void mirror_modes(termios& last) {
  termios now{};
  termios real{};
  if (tcgetattr(source, &now) != 0 || tcgetattr(target, &real) != 0) return;
  if (now.c_iflag == last.c_iflag && now.c_lflag == last.c_lflag &&
      std::ranges::equal(now.c_cc, last.c_cc))
    return;
  real.c_iflag = now.c_iflag;
  real.c_lflag = now.c_lflag;
  std::ranges::copy(now.c_cc, std::begin(real.c_cc));
  tcsetattr(target, TCSANOW, &real);
  last = now;
}

[[noreturn]] void carry(std::optional<termios> modes) {
  constexpr int usual_patience = 2000;  // ms, with a reader of the copy that does not keep up
  constexpr int terminal_tick = 100;    // ms
  // What a pipe can hold when the job ends. Any more is from what the job left running.
  constexpr std::int64_t most_in_flight = 1 << 20;
  std::array<char, 64 << 10> buffer{};
  int patience = usual_patience;
  bool is_copying = true;
  bool has_lost = false;
  std::optional<std::int64_t> left_to_drain;
  while (true) {
    std::array<pollfd, 3> files = {{{source, POLLIN, 0},
                                    {modes ? -1 : target, 0, 0},
                                    {left_to_drain ? -1 : running, POLLIN, 0}}};
    poll(files.data(), files.size(), is_copying && left_to_drain ? 0 : modes ? terminal_tick : -1);
    if (modes) mirror_modes(*modes);
    // With its reader gone, the job's next write fails, as it would have.
    if (files[1].revents != 0) _exit(0);
    if (files[2].revents != 0) left_to_drain = most_in_flight;

    const ssize_t count = read(source, buffer.data(), buffer.size());
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) _exit(0);
    if (count > 0) {
      const std::span<const char> bytes(buffer.data(), count);
      const int problem = write_all(target, bytes, -1);
      const bool is_unread = problem == EPIPE;
      // Any other failure, such as a full disk, loses these bytes and lets the job go on.
      if (problem != 0 && !is_unread && !has_lost)
        has_lost = write(problems, &problem, sizeof problem) > 0;
      if (is_copying) patience = write_all(copy, bytes, patience) == 0 ? usual_patience : 0;
      if (is_unread) _exit(0);
    }
    if (!is_copying || !left_to_drain) continue;
    *left_to_drain -= count;
    if (count < 0 || *left_to_drain < 0) {
      close(copy);
      is_copying = false;
    }
  }
}

// It is forked twice, so that nobody has to wait for it.
void start_relay(const std::array<int, 5>& files, const std::optional<termios>& modes) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t middle = fork();
  if (middle == 0) {
    if (const pid_t relay = fork(); relay != 0) _exit(relay < 0 ? 1 : 0);
    for (int i = 0; i < std::ssize(files); ++i) dup2(files[i], i);
    close_from(problems + 1);
    carry(modes);
  }
  int status = 0;
  if (middle > 0) waitpid(middle, &status, 0);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (status != 0) errno = EAGAIN;
  if (middle < 0 || status != 0) fail_with_errno("start a process");
}

// A terminal like `real`, but one that leaves processing the output to the real one. Nothing if
// `real` is none, or the system has none left.
std::optional<Pipe> make_terminal(int real, termios& modes) {
  if (tcgetattr(real, &modes) != 0) return std::nullopt;
  const int opened = posix_openpt(O_RDWR | O_NOCTTY);
  if (opened < 0) return std::nullopt;
  Descriptor master(opened);
  std::array<char, 128> name{};
  if (grantpt(master.number()) != 0 || unlockpt(master.number()) != 0 ||
      ptsname_r(master.number(), name.data(), name.size()) != 0)
    return std::nullopt;
  const int other = open(name.data(), O_RDWR | O_NOCTTY);
  if (other < 0) return std::nullopt;
  modes.c_oflag &= ~static_cast<tcflag_t>(OPOST);
  tcsetattr(other, TCSANOW, &modes);
  return Pipe{std::move(master), Descriptor(other)};
}

class CopyStream final : public Stream {
 public:
  explicit CopyStream(Descriptor file) : file_(std::move(file)) {}

  std::size_t read(std::span<char> buffer) override {
    std::size_t filled = 0;
    while (filled < buffer.size()) {
      const ssize_t count = ::read(file_.number(), &buffer[filled], buffer.size() - filled);
      if (count == 0 || (count < 0 && errno != EINTR)) break;
      filled += std::max<ssize_t>(count, 0);
    }
    return filled;
  }

 private:
  Descriptor file_;
};

}  // namespace

Relay::Relay() {
  struct stat output{};
  struct stat errors{};
  const bool has_output = fstat(STDOUT_FILENO, &output) == 0;
  const bool has_errors = fstat(STDERR_FILENO, &errors) == 0;
  is_shared_ =
      has_output && has_errors && output.st_dev == errors.st_dev && output.st_ino == errors.st_ino;
  Pipe copied = make_pipe();
  Pipe alive = make_pipe();
  never_block(copied.writer);
  for (const int real : {STDOUT_FILENO, STDERR_FILENO}) {
    if (real == STDOUT_FILENO ? !has_output : !has_errors || is_shared_) continue;
    termios modes{};
    std::optional<Pipe> terminal = make_terminal(real, modes);
    Pipe pipe = terminal ? std::move(*terminal) : make_pipe();
    never_block(pipe.reader);
    Pipe losses = make_pipe();
    never_block(losses.reader);
    start_relay({pipe.reader.number(), real, copied.writer.number(), alive.reader.number(),
                 losses.writer.number()},
                terminal ? std::optional(modes) : std::nullopt);
    channels_.push_back({real, std::move(pipe.writer),
                         terminal ? std::move(pipe.reader) : Descriptor(),
                         std::move(losses.reader)});
  }
  copy_ = std::move(copied.reader);
  running_ = std::move(alive.writer);
  resize();
}

void Relay::connect() const {
  for (const Channel& channel : channels_) dup2(channel.job_end.number(), channel.target);
  if (is_shared_) dup2(STDOUT_FILENO, STDERR_FILENO);
}

void Relay::let_go() {
  for (Channel& channel : channels_) channel.job_end.close();
}

bool Relay::resize() const {
  bool has_terminal = false;
  for (const Channel& channel : channels_) {
    winsize size{};
    if (channel.terminal.number() < 0 || ioctl(channel.target, TIOCGWINSZ, &size) != 0) continue;
    ioctl(channel.terminal.number(), TIOCSWINSZ, &size);
    has_terminal = true;
  }
  return has_terminal;
}

std::unique_ptr<Stream> Relay::take_copy() {
  return std::make_unique<CopyStream>(std::move(copy_));
}

void Relay::finish() { running_.close(); }

int Relay::write_error(int stream) {
  const auto channel = std::ranges::find(channels_, stream, &Channel::target);
  int problem = 0;
  const bool has_problem =
      channel != channels_.end() && read(channel->problems.number(), &problem, sizeof problem) > 0;
  return has_problem ? problem : 0;
}

}  // namespace hbmfit::probe
