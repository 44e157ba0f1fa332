#pragma once

/// Brings about what can happen to files: a full disk, a read-only folder, age, other processes.

#include "lib/support/Handle.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <future>
#include <vector>

namespace f8c::test {

/// Runs `work` while no file can grow past 8 bytes.
template <typename Work>
auto onFullDisk(Work work) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const Handle<rlimit *> restorer(&usual, [](rlimit *limit) { setrlimit(RLIMIT_FSIZE, limit); });
  const rlimit tiny{8, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  return work();
}

/// Runs `work` on a thread that, even as root, may not write to `folder`.
template <typename Work>
auto whileReadOnly(const std::filesystem::path &folder, Work work) {
  using std::filesystem::perms;
  std::filesystem::permissions(folder, perms::owner_read | perms::owner_exec);
  auto result = std::async(std::launch::async, [&] {
    __user_cap_header_struct thisThread{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> none{};
    syscall(SYS_capset, &thisThread, none.data());
    return work();
  });
  result.wait();
  std::filesystem::permissions(folder, perms::owner_all);
  return result.get();
}

/// Makes each regular file in `folder` that much older.
inline void age(const std::filesystem::path &folder, std::chrono::minutes time) {
  for (const auto &file : std::filesystem::directory_iterator(folder))
    if (file.is_regular_file())
      std::filesystem::last_write_time(file, file.last_write_time() - time);
}

/// In order.
inline std::vector<std::string> namesIn(const std::filesystem::path &folder) {
  std::vector<std::string> names;
  for (const auto &file : std::filesystem::directory_iterator(folder))
    names.push_back(file.path().filename());
  std::ranges::sort(names);
  return names;
}

/// Starts a process that exits with 0 if `work` returns true.
template <typename Work>
pid_t startChild(Work work) {
  const pid_t child = fork();
  if (child < 0)
    throw std::system_error(errno, std::generic_category(), "fork");
  if (child > 0)
    return child;
  try {
    _exit(work() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

/// Its wait status.
inline int waitFor(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

} // namespace f8c::test
