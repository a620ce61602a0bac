// Asks the kernel whether another thread of this process is waiting for a file system.
#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <string_view>

namespace gpumemtrace::preload {

// False where /proc does not say. It allocates nothing, and is no cancellation point.
inline bool waits_for_a_file(pid_t thread) {
  // The calls that are made on the state file and the recording. -1 stands for a wait outside any
  // call, as for a page of a mapped file.
  constexpr auto file_calls = std::to_array<long>(
      {-1, SYS_openat, SYS_close, SYS_pread64, SYS_pwrite64, SYS_fstat, SYS_newfstatat, SYS_fchmod,
       SYS_flock, SYS_ftruncate, SYS_mmap, SYS_munmap, SYS_madvise});
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "/proc/self/task/%d/syscall", thread);
  long file = syscall(SYS_openat, AT_FDCWD, text.data(), O_RDONLY | O_CLOEXEC);
  // The main thread of a forked child still goes by the id that it had in the parent.
  if (file < 0) file = syscall(SYS_openat, AT_FDCWD, "/proc/self/syscall", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const long size_bytes = std::max(syscall(SYS_read, file, text.data(), text.size()), 0L);
  syscall(SYS_close, file);
  long call = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + size_bytes, call);
  // A thread that has ended is outside any call too, and has 0 as its stack pointer.
  return error == std::errc() && std::ranges::count(file_calls, call) > 0 &&
         !std::string_view(text.data(), size_bytes).starts_with("-1 0x0 ");
}

}  // namespace gpumemtrace::preload
