// The linker sends this library's calls of the heap here, with those of the C++ library inside it.
#include "preload/host/spare_heap.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

namespace gpumemtrace::preload {
namespace {

constinit std::atomic<bool> uses_spare_heap;

// Each thread cuts from a mapping of its own, so there is no lock.
[[gnu::cold]] void* take_spare(size_t alignment, size_t size_bytes) {
  static constinit thread_local void* next __attribute__((tls_model("initial-exec"))) = nullptr;
  static constinit thread_local size_t room_bytes __attribute__((tls_model("initial-exec"))) = 0;
  while (next == nullptr || std::align(alignment, size_bytes, next, room_bytes) == nullptr) {
    const size_t mapped_bytes = std::max(size_bytes + alignment, size_t{256} << 10);
    void* mapped =
        mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return nullptr;
    next = mapped;
    room_bytes = mapped_bytes;
  }
  room_bytes -= size_bytes;
  return std::exchange(next, static_cast<char*>(next) + size_bytes);
}

bool is_on_spare_heap() { return uses_spare_heap.load(std::memory_order_relaxed); }

}  // namespace

void switch_to_spare_heap() { uses_spare_heap = true; }

extern "C" {
void* __real_malloc(size_t size_bytes);
void* __real_aligned_alloc(size_t alignment, size_t size_bytes);
void __real_free(void* block);

void* __wrap_malloc(size_t size_bytes) {
  return is_on_spare_heap() ? take_spare(alignof(std::max_align_t), size_bytes)
                            : __real_malloc(size_bytes);
}

void* __wrap_aligned_alloc(size_t alignment, size_t size_bytes) {
  return is_on_spare_heap() ? take_spare(alignment, size_bytes)
                            : __real_aligned_alloc(alignment, size_bytes);
}

void __wrap_free(void* block) {
  if (!is_on_spare_heap()) __real_free(block);
}
}

}  // namespace gpumemtrace::preload
