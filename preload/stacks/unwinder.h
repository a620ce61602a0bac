// Walks the calling thread's stack, with each return address's rule cached.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "preload/host/code_map.h"
#include "preload/stacks/frame_rules.h"

namespace gpumemtrace::preload {

// The registers of the code that called a hook. Stacks start here, so none of them holds our
// frames.
struct Caller {
  uintptr_t return_address;
  uintptr_t stack_pointer;
  uintptr_t frame_pointer;
};

// A macro, since it must be expanded in the function that was called.
#define GPUMEMTRACE_CALLER()                                       \
  ::gpumemtrace::preload::Caller {                                 \
    reinterpret_cast<uintptr_t>(__builtin_return_address(0)),      \
        reinterpret_cast<uintptr_t>(__builtin_dwarf_cfa()),        \
        *static_cast<const uintptr_t*>(__builtin_frame_address(0)) \
  }

struct CodeRange {
  uintptr_t start = 0;
  uintptr_t end = 0;
  bool contains(uintptr_t address) const { return address - start < end - start; }
};

// These enclose a dlclose(), and move code_generation() on if it unloaded anything.
void begin_unload();
void end_unload(bool unloaded);

class Unwinder {
 public:
  struct Frame {
    uintptr_t return_address;
    FrameRule rule;
  };

  // It remembers 2^bits stacks. A framework goes round hundreds, and the rules of a remembered one
  // lie side by side in memory.
  explicit Unwinder(unsigned bits = 0) : earlier_(size_t{1} << bits) {}

  // The result is valid until the next call. known_code_at() then has each frame's module.
  // The stack ends with the first frame whose code lies in `last`.
  std::span<const Frame> unwind(const Caller& caller, size_t most_frames, CodeRange last = {});

  // The same stack from libgcc alone, which is some fifty times slower.
  std::span<const Frame> unwind_plainly(const Caller& caller, size_t most_frames,
                                        CodeRange last = {});

  // Of the latest stack.
  uint64_t hash() const { return hash_; }

 private:
  // The latest stack that started at some stack pointer. The next one from there is often the same.
  struct Earlier {
    std::vector<Frame> frames;
    uint64_t generation = 0;
    size_t depth = 0;
  };

  std::vector<Earlier> earlier_;
  std::vector<Frame> frames_;  // Those of unwind_plainly().
  uint64_t hash_ = 0;
};

// Whether exit() is among the callers.
bool is_exiting();

bool is_in_signal_handler();

// Whether malloc() or its like is among the callers, as it can be in a signal handler. Its heap may
// then be locked, or in the middle of a change.
bool is_inside_malloc();

}  // namespace gpumemtrace::preload
