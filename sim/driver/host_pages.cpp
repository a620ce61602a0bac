// The kernel's pagemap says which pages are a file's (Documentation/admin-guide/mm/pagemap.rst).
#include "driver/host_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "driver/heap.h"

namespace sim {
namespace {

// The bit is clear for a page of a private mapping that the program has written to.
bool is_file_page(uint64_t entry) { return (entry >> 61 & 1) != 0; }

bool are_file_pages(int pagemap, size_t first_page, size_t count) {
  std::vector<uint64_t> entries(count);
  const size_t size_bytes = count * sizeof(uint64_t);
  const auto offset = static_cast<off_t>(first_page * sizeof(uint64_t));
  return pread(pagemap, entries.data(), size_bytes, offset) == static_cast<ssize_t>(size_bytes) &&
         std::ranges::all_of(entries, is_file_page);
}

}  // namespace

void release_file_pages(const void* start, size_t size_bytes) {
  const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t first_page = round_up(as_address(start), page_bytes) / page_bytes;
  const size_t end_page = (as_address(start) + size_bytes) / page_bytes;
  const int pagemap = end_page > first_page ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
  if (pagemap < 0) return;
  const size_t count = end_page - first_page;
  // Most ranges are not a file's, and their first page shows that.
  if (are_file_pages(pagemap, first_page, 1) && are_file_pages(pagemap, first_page, count)) {
    madvise(as_pointer(first_page * page_bytes), count * page_bytes, MADV_DONTNEED);
  }
  close(pagemap);
}

}  // namespace sim
