// Frameworks that carve blocks of their own out of cached segments. To add one, name its modules in
// caches_of(), and pass its allocator's events to these functions.
#pragma once

#include <cstdint>
#include <string_view>

#include "ledger/state/kinds.h"
#include "preload/stacks/unwinder.h"

namespace gpumemtrace::preload {

// What a module keeps for reuse, and so never leaks, when it calls CUDA itself.
enum class Caches : uint8_t { nothing, pinned_memory, all_memory };
Caches caches_of(std::string_view module_path);

inline bool is_cached(Caches caches, ledger::Kind kind) {
  return caches == Caches::all_memory
             ? can_leak(kind)
             : caches == Caches::pinned_memory && kind == ledger::Kind::pinned;
}

struct FrameworkCall {
  const char* framework;
  int device;
  Caller caller;
};

void tensor_allocated(const FrameworkCall& call, uint64_t address, uint64_t size_bytes);
void tensor_freed(uint64_t address);
void tensor_failed(const FrameworkCall& call, uint64_t size_bytes);

}  // namespace gpumemtrace::preload
