// Each ledger reserves a range of addresses, and makes a few pages of it writable. The kernel's
// work for that takes a third of a run, so the linker sends those calls here, where one range is
// used again and again. ASan takes over the guarding of the pages that a ledger has not asked for.
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstring>
#include <set>
#include <span>
#include <vector>

extern "C" {
decltype(mmap) __real_mmap;
decltype(mprotect) __real_mprotect;
decltype(munmap) __real_munmap;
}

namespace {

struct ReusedRange {
  char* start = nullptr;
  size_t size_bytes = 0;
  bool is_lent = false;
  std::set<std::pair<char*, size_t>> writable;
  std::vector<std::span<char>> asked_for;

  bool lends(const void* address) const {
    return is_lent && address >= start && address < start + size_bytes;
  }
};

ReusedRange reused;

}  // namespace

extern "C" void* __wrap_mmap(void* address, size_t size_bytes, int protection, int flags, int fd,
                             off_t offset) {
  // A range that a file is mapped into is not fit to be used again.
  if (reused.lends(address)) {
    for (const auto& [start, bytes] : reused.writable) ASAN_UNPOISON_MEMORY_REGION(start, bytes);
    reused = {};
  }
  const bool is_reservation = protection == PROT_NONE && address == nullptr;
  if (is_reservation && size_bytes == reused.size_bytes && !reused.is_lent) {
    reused.is_lent = true;
    return reused.start;
  }
  void* mapped = __real_mmap(address, size_bytes, protection, flags, fd, offset);
  if (is_reservation && reused.start == nullptr && mapped != MAP_FAILED)
    reused = {static_cast<char*>(mapped), size_bytes, true};
  return mapped;
}

extern "C" int __wrap_mprotect(void* address, size_t size_bytes, int protection) {
  if (!reused.lends(address)) return __real_mprotect(address, size_bytes, protection);
  ASAN_UNPOISON_MEMORY_REGION(address, size_bytes);
  reused.asked_for.emplace_back(static_cast<char*>(address), size_bytes);
  const bool is_new = reused.writable.emplace(static_cast<char*>(address), size_bytes).second;
  return is_new ? __real_mprotect(address, size_bytes, protection) : 0;
}

extern "C" int __wrap_munmap(void* address, size_t size_bytes) {
  if (!reused.lends(address)) return __real_munmap(address, size_bytes);
  for (const std::span<char> pages : reused.asked_for) {
    std::memset(pages.data(), 0, pages.size());
    ASAN_POISON_MEMORY_REGION(pages.data(), pages.size());
  }
  reused.asked_for.clear();
  reused.is_lent = false;
  return 0;
}
