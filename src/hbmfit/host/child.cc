#include "hbmfit/host/child.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hbmfit/host/descriptor.h"

namespace hbmfit::probe {
namespace {

Descriptor nameless_file() {
#ifdef __linux__
  return Descriptor(memfd_create("hbmfit", MFD_CLOEXEC));  // which needs no writable folder
#else
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  if (!file) fail_with_errno("make a temporary file");
  return Descriptor(dup(fileno(file.get())));
#endif
}

// The child's streams are files, which have no name to clean up and, unlike pipes, never fill.
Descriptor file_with(std::string_view content) {
  Descriptor file = nameless_file();
  for (std::size_t done = 0; done < content.size();) {
    const ssize_t count = pwrite(file.number(), content.data() + done, content.size() - done,
                                 static_cast<off_t>(done));
    if (count < 0) fail_with_errno("write a child's input");
    done += count;
  }
  return file;
}

std::string content_of(const Descriptor& file) {
  std::string content;
  std::array<char, 1 << 16> block{};
  while (true) {
    const ssize_t count =
        pread(file.number(), block.data(), block.size(), static_cast<off_t>(content.size()));
    if (count < 0) fail_with_errno("read a child's output");
    if (count == 0) return content;
    content.append(block.data(), count);
  }
}

}  // namespace

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

Captured run_captured(const std::vector<std::string>& command, std::string_view input) {
  const std::array streams = {file_with(input), file_with({}), file_with({})};
  const std::vector<char*> words = pointers_to(command);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (int number = 0; number < std::ssize(streams); ++number)
    posix_spawn_file_actions_adddup2(&files, streams.at(number).number(), number);
  pid_t child = 0;
  const int problem = posix_spawnp(&child, words.front(), &files, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (problem != 0) return {.start_error = problem};

  int status = 0;  // stays so where the caller ignores SIGCHLD
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  Captured captured{content_of(streams[STDOUT_FILENO]), content_of(streams[STDERR_FILENO])};
  if (WIFSIGNALED(status)) captured.signal = WTERMSIG(status);
  return captured;
}

}  // namespace hbmfit::probe
