// File input and output that is safe inside a host process.
#include "base/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <csignal>
#include <cstring>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/sizes.h"

namespace gpumemtrace {

std::string read_file(const std::string& path, size_t most_bytes) {
  const auto refuse = [&](const std::string& cause) {
    throw Error(fmt::format("cannot read {}: {}", path, cause));
  };
  const auto check_size = [&](size_t size_bytes) {
    if (size_bytes > most_bytes) refuse("it is over the limit of " + format_size(most_bytes));
  };
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) refuse(std::strerror(errno));
  check_size(static_cast<size_t>(status.st_size));
  std::string content;
  content.reserve(static_cast<size_t>(status.st_size));
  std::string piece(1 << 16, '\0');
  while (const ssize_t got = read(file.get(), piece.data(), piece.size())) {
    if (got < 0 && errno != EINTR) refuse(std::strerror(errno));
    if (got > 0) content.append(piece, 0, static_cast<size_t>(got));
    check_size(content.size());
  }
  return content;
}

bool is_stream(const std::string& path) {
  if (path.starts_with("/dev/std") || path.starts_with("/dev/fd/")) return true;
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

bool is_being_written(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file && flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

bool file_starts_with(const std::string& path, std::string_view start) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string found(start.size(), '\0');
  return file && pread(file.get(), found.data(), found.size(), 0) > 0 && found == start;
}

int write_all(int fd, std::string_view content) {
  sigset_t fatal;
  sigset_t before;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  int error = 0;
  while (!content.empty() && error == 0) {
    const ssize_t written = write(fd, content.data(), content.size());
    if (written >= 0) content.remove_prefix(static_cast<size_t>(written));
    if (written < 0 && errno != EINTR) error = errno;
  }
  if (error == EPIPE || error == EFBIG) {
    const timespec at_once{};
    sigtimedwait(&fatal, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

void throw_cannot_write(const std::string& path, int error) {
  throw Error(fmt::format("cannot write {}: {}", path, std::strerror(error)));
}

std::string write_temporary(const std::string& path, std::string_view content) {
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  // Where the file system allows it, the file has no name until it is whole, so that a kill during
  // the write leaves nothing behind.
  const Descriptor unnamed(open((folder + '.').c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  if (const int error = unnamed ? write_all(unnamed.get(), content) : 0)
    throw_cannot_write(path, error);
  const std::string link = fmt::format("/proc/self/fd/{}", unnamed.get());
  for (int attempt = 0;; ++attempt) {
    std::string name = fmt::format("{}.gpumemtrace-{}-{}.tmp", folder, getpid(), attempt);
    if (unnamed && linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0)
      return name;
    const Descriptor file(open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file && errno == EEXIST) continue;
    if (!file) throw_cannot_write(path, errno);
    if (const int error = write_all(file.get(), content)) {
      unlink(name.c_str());
      throw_cannot_write(path, error);
    }
    return name;
  }
}

void append_file(const std::string& path, std::string_view content) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (const int error = file ? write_all(file.get(), content) : errno) {
    throw_cannot_write(path, error);
  }
}

void write_file(const std::string& path, std::string_view content) {
  if (is_stream(path)) return append_file(path, content);
  const std::string temporary = write_temporary(path, content);
  if (rename(temporary.c_str(), path.c_str()) != 0) {
    const int error = errno;
    unlink(temporary.c_str());
    throw_cannot_write(path, error);
  }
}

}  // namespace gpumemtrace
