// Replaces two functions of glibc in the static command. Both would load this machine's shared
// libraries, which crashes unless its glibc is the very one that the command was linked with.

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <string>

#include <dlfcn.h>
#include <pwd.h>

#include "hbmfit/base/error.h"
#include "hbmfit/host/child.h"

namespace {

// `accounts` is in the format of /etc/passwd, or null. This closes it.
passwd* find_account(FILE* accounts, uid_t id, passwd* entry, char* room, std::size_t size) {
  if (accounts == nullptr) return nullptr;
  passwd* found = nullptr;
  while (fgetpwent_r(accounts, entry, room, size, &found) == 0 && found->pw_uid != id) {
  }
  std::fclose(accounts);
  return found;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.

// hbmfit then asks nvidia-smi in place of NVML.
void* dlopen(const char* /*file*/, int /*mode*/) noexcept { return nullptr; }

// getent knows the accounts that are not local, such as those of LDAP or a cloud's OS Login.
int getpwuid_r(uid_t id, passwd* entry, char* room, std::size_t size, passwd** found) {
  *found = find_account(std::fopen("/etc/passwd", "re"), id, entry, room, size);
  if (*found != nullptr) return 0;
  try {
    std::string line =
        hbmfit::probe::run_captured({"getent", "passwd", std::to_string(id)}, {}).output;
    *found = find_account(fmemopen(line.data(), line.size(), "r"), id, entry, room, size);
    return 0;
  } catch (const hbmfit::Error&) {
    return EIO;
  }
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
