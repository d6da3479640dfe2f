#include "hbmfit/host/isolation.h"

#ifdef __linux__

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <system_error>
#include <thread>

#include <fcntl.h>
#include <fmt/core.h>
#include <mntent.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hbmfit/base/error.h"
#include "hbmfit/host/child.h"
#include "hbmfit/host/descriptor.h"

namespace hbmfit::probe {
namespace {

namespace fs = std::filesystem;

// The first letter of what a child tells its parent, if the command does not start.
constexpr char not_isolated = 'i';
constexpr char not_started = 's';

void require(long result, const std::string& action) {
  if (result < 0)
    throw Error(fmt::format("cannot {}: {}", action, std::generic_category().message(errno)));
}

void write_setting(const char* path, const std::string& text) {
  const int file = open(path, O_WRONLY | O_CLOEXEC);
  require(file < 0 ? file : write(file, text.data(), text.size()), fmt::format("write {}", path));
  close(file);
}

void enter_namespaces(bool has_network) {
  const std::string users = fmt::format("{0} {0} 1", geteuid());
  const std::string groups = fmt::format("{0} {0} 1", getegid());
  require(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC |
                  (has_network ? 0 : CLONE_NEWNET)),
          "make a user namespace");
  write_setting("/proc/self/setgroups", "deny");
  write_setting("/proc/self/uid_map", users);
  write_setting("/proc/self/gid_map", groups);
  if (has_network) return;
  const Descriptor link(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq loopback{};
  std::ranges::copy(std::string_view("lo"), loopback.ifr_name);
  loopback.ifr_flags = IFF_UP;
  require(ioctl(link.number(), SIOCSIFFLAGS, &loopback), "start a loopback interface");
}

std::vector<std::string> mount_points() {
  FILE* const table = setmntent("/proc/self/mounts", "r");
  require(table == nullptr ? -1 : 0, "list the mounts");
  std::vector<std::string> points;
  while (const mntent* const entry = getmntent(table)) points.emplace_back(entry->mnt_dir);
  endmntent(table);
  return points;
}

// With all the mounts beneath it. The C library has had mount_setattr only since 2.36.
void bind_read_only(const fs::path& from, const fs::path& to) {
  constexpr long mount_setattr_call = 442;  // on x86-64 and Arm alike; older headers lack it
  constexpr std::uint64_t read_only = 1;    // MOUNT_ATTR_RDONLY
  constexpr unsigned recursive = 0x8000;    // AT_RECURSIVE
  const std::array<std::uint64_t, 4> attributes = {read_only};
  require(mount(from.c_str(), to.c_str(), nullptr, MS_BIND | MS_REC, nullptr),
          "bind " + from.string());
  require(syscall(mount_setattr_call, AT_FDCWD, to.c_str(), recursive, attributes.data(),
                  sizeof attributes),
          "make a mount read-only, which takes Linux 5.12");
}

// A copy of the tree of files, in memory that is mounted on `stage`.
class Mirror {
 public:
  explicit Mirror(fs::path stage) : stage_(std::move(stage)), mounts_(mount_points()) {
    require(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make the mounts private");
    require(mount("tmpfs", stage_.c_str(), "tmpfs", 0, "size=25%"), "mount a tmpfs");
    fs::create_directory(root());
    require(mount(root().c_str(), root().c_str(), nullptr, MS_BIND, nullptr), "bind the new root");
  }

  fs::path root() const { return stage_ / "root"; }
  fs::path copy_of(const fs::path& path) const { return root() / path.relative_path(); }

  // The kernel lays no overlay on a folder with mounts beneath it, so that goes entry by entry.
  void add(const fs::path& path) {
    std::error_code ignored;
    const fs::file_status status = fs::symlink_status(path, ignored);
    if (fs::is_symlink(status)) {
      fs::copy_symlink(path, copy_of(path), ignored);
    } else if (fs::is_regular_file(status)) {
      if (std::ofstream(copy_of(path))) bind_read_only(path, copy_of(path));
    } else if (fs::is_directory(status)) {
      fs::create_directories(copy_of(path));
      if (path == "/proc" || path == "/sys" || path == "/dev") return;
      if (!has_mounts_beneath(path)) return overlay(path);
      for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored)) add(entry);
    }
  }

  // An overlay cannot copy a folder of another owner, such as /home, and so takes no write beneath
  // one. On the way to each path, the first folder past the last such one gets an overlay of its
  // own; or that one does, if all may write to it. Overlays are few, as no file moves between two.
  void make_writable(const std::vector<fs::path>& paths) {
    std::set<fs::path> tops;
    for (const fs::path& path : paths) {
      std::error_code problem;
      fs::path folder;
      std::optional<fs::path> top;
      bool is_after_foreign = false;
      for (const fs::path& part : fs::weakly_canonical(fs::absolute(path, problem), problem)) {
        struct stat own{};
        if (folder /= part; stat(folder.c_str(), &own) != 0 || !S_ISDIR(own.st_mode)) break;
        if (has_mounts_beneath(folder) || !fs::exists(copy_of(folder), problem)) continue;
        const bool is_foreign = own.st_uid != geteuid() || own.st_gid != getegid();
        const bool may_write = geteuid() == 0 || access(folder.c_str(), W_OK) == 0;
        if ((is_foreign || is_after_foreign) && may_write) top = folder;
        is_after_foreign = is_foreign;
      }
      if (top) tops.insert(*top);
    }
    for (const fs::path& top : tops) overlay(top);
  }

  int overlays() const { return overlays_; }

 private:
  bool has_mounts_beneath(const fs::path& folder) const {
    const std::string prefix = (folder / "").string();
    return std::ranges::any_of(mounts_, [&](const auto& own) { return own.starts_with(prefix); });
  }

  // The options name open folders, since a path may hold their commas and colons.
  void overlay(const fs::path& folder) {
    const fs::path layer = stage_ / std::to_string(layers_++);
    fs::create_directories(layer / "upper");
    fs::create_directories(layer / "work");
    const Descriptor own(open(layer.c_str(), O_PATH | O_CLOEXEC));
    const int lower = open(folder.c_str(), O_PATH | O_CLOEXEC);
    const std::string options =
        fmt::format("userxattr,lowerdir={0}{1},upperdir={0}{2}/upper,workdir={0}{2}/work",
                    "/proc/self/fd/", lower, own.number());
    if (mount("overlay", copy_of(folder).c_str(), "overlay", 0, options.c_str()) == 0) ++overlays_;
    close(lower);
  }

  fs::path stage_;
  std::vector<std::string> mounts_;
  int layers_ = 0;
  int overlays_ = 0;
};

void add_system_folders(Mirror& mirror) {
  bind_read_only("/sys", mirror.copy_of("/sys"));
  require(mount("proc", mirror.copy_of("/proc").c_str(), "proc",
                MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr),
          "mount /proc");
  for (const fs::path device : {"/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"}) {
    if (std::ofstream(mirror.copy_of(device))) bind_read_only(device, mirror.copy_of(device));
  }
  fs::create_symlink("/proc/self/fd", mirror.copy_of("/dev/fd"));
  int number = 0;
  for (const char* const stream : {"/dev/stdin", "/dev/stdout", "/dev/stderr"})
    fs::create_symlink(fmt::format("/proc/self/fd/{}", number++), mirror.copy_of(stream));
}

// Where a script is likely to write: the usual places, and the paths among its arguments and in its
// environment, as in `--out=/data/run`.
std::vector<fs::path> likely_paths(std::vector<std::string> words) {
  for (char** variable = environ; *variable != nullptr; ++variable) words.emplace_back(*variable);
  std::vector<fs::path> paths = {".", "/var/tmp"};
  for (const std::string& word : words)
    paths.emplace_back(word.substr(word.find('=') + 1));  // npos + 1 is 0
  return paths;
}

void enter_mirror(const fs::path& shared_folder, const std::vector<std::string>& command) {
  const fs::path here = fs::current_path();
  const fs::path stage = shared_folder / "stage";
  fs::create_directory(stage);
  Mirror mirror(stage);
  mirror.add("/");
  if (mirror.overlays() == 0) throw Error("cannot mount an overlay in a user namespace");
  mirror.add("/dev/shm");
  mirror.make_writable(likely_paths(command));
  add_system_folders(mirror);
  require(mount(shared_folder.c_str(), mirror.copy_of(shared_folder).c_str(), nullptr, MS_BIND,
                nullptr),
          "share " + shared_folder.string());
  require(chdir(mirror.root().c_str()), "enter the new root");
  require(syscall(SYS_pivot_root, ".", "."), "change the root");
  require(umount2(".", MNT_DETACH), "leave the old root");
  require(chdir(here.c_str()), "lay an overlay on " + here.string());
  // So that not even root can undo the mounts.
  for (unsigned long capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;)
    ++capability;
  require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
}

int status_of(int waited) {
  return WIFSIGNALED(waited) ? 128 + WTERMSIG(waited) : WEXITSTATUS(waited);
}

// Returns only in a new child. This process waits for that, and ends as it does.
void continue_in_child(Descriptor& to_parent) {
  const pid_t child = fork();
  require(child, "start a process");
  if (child == 0) return require(prctl(PR_SET_PDEATHSIG, SIGKILL), "follow the parent");
  to_parent.close();
  int waited = 0;
  for (pid_t ended = 0; ended != child && (ended >= 0 || errno == EINTR);) ended = wait(&waited);
  _exit(status_of(waited));
}

// A file that was opened outside would be a way around the overlay.
void close_inherited_files() {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd", ignored)) {
    if (const int file = std::stoi(entry.path().filename()); file > STDERR_FILENO)
      fcntl(file, F_SETFD, FD_CLOEXEC);
  }
}

[[noreturn]] void become(const std::vector<std::string>& command,
                         const std::vector<std::string>& variables,
                         const std::optional<Isolation>& isolation, Descriptor& to_parent) {
  std::string problem;
  try {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (isolation) {
      enter_namespaces(isolation->has_network);
      continue_in_child(to_parent);  // the namespace's first process, whose end ends all in it
      enter_mirror(isolation->shared_folder, command);
      close_inherited_files();
      continue_in_child(to_parent);  // since the first gets no signal that it does not handle
    }
    for (char* const variable : pointers_to(variables)) {
      if (variable != nullptr) putenv(variable);
    }
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execvp(command.front().c_str(), pointers_to(command).data());
    problem = not_started + std::generic_category().message(errno);
  } catch (const std::exception& error) {
    problem = not_isolated + std::string(error.what());
  }
  [[maybe_unused]] const ssize_t count = write(to_parent.number(), problem.data(), problem.size());
  _exit(1);
}

}  // namespace

IsolatedEnding run_isolated(const std::vector<std::string>& command,
                            const std::vector<std::string>& variables,
                            const std::optional<Isolation>& isolation, std::chrono::seconds limit) {
  Pipe pipe = make_pipe();
  const pid_t child = fork();
  if (child < 0) fail_with_errno("start a process");
  if (child == 0) become(command, variables, isolation, pipe.writer);
  pipe.writer.close();

  IsolatedEnding ending;
  const auto start = std::chrono::steady_clock::now();
  int waited = 0;
  while (waitpid(child, &waited, WNOHANG) == 0) {
    ending.timed_out = std::chrono::steady_clock::now() - start > limit;
    if (ending.timed_out) kill(child, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  ending.status = status_of(waited);
  std::array<char, 1024> problem{};
  if (read(pipe.reader.number(), problem.data(), problem.size() - 1) > 0)
    (problem.front() == not_isolated ? ending.refusal : ending.start_error) = &problem[1];
  return ending;
}

}  // namespace hbmfit::probe

#else

hbmfit::probe::IsolatedEnding hbmfit::probe::run_isolated(const std::vector<std::string>&,
                                                          const std::vector<std::string>&,
                                                          const std::optional<Isolation>&,
                                                          std::chrono::seconds) {
  return {.refusal = "it is not Linux"};
}

#endif
