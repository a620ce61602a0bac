// Creates, reopens, extends and maps a guarded file.
#include "ledger/state/guarded_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>

namespace gpumemtrace::ledger {

size_t page_bytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

size_t whole_pages(size_t size_bytes) {
  return (size_bytes + page_bytes() - 1) / page_bytes() * page_bytes();
}

Descriptor GuardedFile::create(const std::string& path, mode_t readers) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC, readers));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) return Descriptor(-1);
  flock(file.get(), LOCK_EX | LOCK_NB);
  path_ = path;
  inode_ = status.st_ino;
  mode_ = status.st_mode & ACCESSPERMS;
  return file;
}

Descriptor GuardedFile::reopen() const {
  const auto open_own = [&](int access) {
    Descriptor file(open(path_.c_str(), access | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    struct stat status {};
    if (!file || fstat(file.get(), &status) != 0) return Descriptor(-1);
    if (status.st_ino == inode_) return file;
    errno = ESTALE;
    return Descriptor(-1);
  };
  const Descriptor found = open_own(O_RDONLY);
  if (!found) return Descriptor(-1);
  // The file is writable only for the moment that it takes to open it.
  fchmod(found.get(), mode_ | S_IWUSR);
  Descriptor file = open_own(O_RDWR);
  const int error = errno;
  fchmod(found.get(), mode_);
  errno = error;
  return file;
}

size_t write_at(const Descriptor& file, std::string_view bytes, uint64_t offset_bytes) {
  size_t allowed_bytes = bytes.size();
  // Writing past the limit on file sizes would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0) {
    const uint64_t room_bytes = limit.rlim_cur - std::min<uint64_t>(limit.rlim_cur, offset_bytes);
    allowed_bytes = std::min<uint64_t>(allowed_bytes, room_bytes);
  }
  size_t done = 0;
  while (done < allowed_bytes) {
    const ssize_t written = pwrite(file.get(), bytes.data() + done, allowed_bytes - done,
                                   static_cast<off_t>(offset_bytes + done));
    if (written < 0 && errno != EINTR) return done;
    done += static_cast<size_t>(std::max<ssize_t>(written, 0));
  }
  if (done < bytes.size()) errno = EFBIG;
  return done;
}

char* map_shared(const Descriptor& file, char* address, uint64_t offset_bytes, size_t size_bytes) {
  void* mapped = mmap(address, size_bytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | (address != nullptr ? MAP_FIXED : 0), file.get(),
                      static_cast<off_t>(offset_bytes));
  if (mapped == MAP_FAILED) return nullptr;
  // A forked child must neither write here nor keep the lock alive.
  madvise(mapped, size_bytes, MADV_DONTFORK);
  return static_cast<char*>(mapped);
}

}  // namespace gpumemtrace::ledger
