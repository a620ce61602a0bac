// Puts the books in the file that GPUMEMTRACE_SIM_BOOKS names, where they outlive a SIGKILL.
#include "driver/books.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "common/text.h"

namespace sim {
namespace {

constexpr uint64_t kMagic = 0x31534b4f4f424d53;  // "SMBOOKS1"

Books private_books;
Books* current_books = &private_books;

// Sets errno when it fails.
void* map_file(const std::string& path) {
  // Another process may have an older file of this name mapped: replace it, do not truncate it.
  const std::string draft = path + "." + std::to_string(getpid());
  const int file = open(draft.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (file < 0) return MAP_FAILED;
  void* mapping = MAP_FAILED;
  if (write(file, &private_books, sizeof(Books)) == sizeof(Books) &&
      rename(draft.c_str(), path.c_str()) == 0) {
    mapping = mmap(nullptr, sizeof(Books), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  const int error = errno;
  unlink(draft.c_str());
  close(file);
  errno = error;
  return mapping;
}

}  // namespace

bool open_books(size_t device_count) {
  private_books.magic = kMagic;
  private_books.device_count = device_count;
  std::string path{setting("GPUMEMTRACE_SIM_BOOKS")};
  if (path.empty()) return true;
  for (size_t at = path.find("%p"); at != path.npos; at = path.find("%p")) {
    path.replace(at, 2, std::to_string(getpid()));
  }
  void* mapping = map_file(path);
  if (mapping == MAP_FAILED) {
    std::fprintf(stderr, "simulated GPU: cannot write GPUMEMTRACE_SIM_BOOKS file %s: %s\n",
                 path.c_str(), std::strerror(errno));
    return false;
  }
  current_books = static_cast<Books*>(mapping);
  return true;
}

Books& books() { return *current_books; }

}  // namespace sim
