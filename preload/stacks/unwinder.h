// Walks the calling thread's stack, with each return address's rule cached.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/hash.h"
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

  // The result is valid until the next call. known_code_at() then has each frame's module.
  std::span<const Frame> unwind(const Caller& caller, size_t most_frames);

  // The same stack, for a framework that repeats a few hundred stacks. Each is remembered, and when
  // it comes again the unwinder only checks that it is unchanged. That is fastest where few stacks
  // share a hint. The stack ends with the first frame whose code lies in `last`.
  std::span<const Frame> recognise(const Caller& caller, size_t most_frames, CodeRange last,
                                   uint64_t hint);

  // The same stack from libgcc alone, which is some fifty times slower.
  std::span<const Frame> unwind_plainly(const Caller& caller, size_t most_frames,
                                        CodeRange last = {});

  // Of the latest stack.
  uint64_t hash() const { return hash_; }

 private:
  // A word of memory that a walk depended on. While all such words are the same, so is the stack.
  struct Word {
    const uintptr_t* address;
    uintptr_t value;
  };
  // How to pass a frame of the latest stack, if the next stack has the same one at the same depth.
  // A frame gets a shortcut if its size is fixed and it has come twice in a row. The offsets count
  // from its stack pointer.
  struct Shortcut {
    static constexpr uintptr_t none = UINTPTR_MAX;
    uintptr_t return_address = none;
    uint64_t hash_term;
    intptr_t size_bytes;
    intptr_t return_address_offset;
    intptr_t frame_pointer_offset;  // It is negative if the frame leaves that register alone.
  };
  struct Known {
    uint64_t hash;
    uint32_t first_word;
    uint32_t first_frame;
    uint32_t words;
    uint32_t depth;
  };

  // Gives no frames if it meets an unusual one.
  std::span<const Frame> walk(const Caller& caller, size_t most_frames, CodeRange last,
                              auto&& depends_on);
  void add_shortcut(size_t depth);
  std::span<const Frame> learn(const Caller& caller, size_t most_frames, CodeRange last,
                               uint64_t key);
  void start_anew(uint64_t generation, size_t most_frames, CodeRange last);
  void forget_known();

  uint64_t generation_ = 0;
  std::vector<Frame> latest_;  // The next stack often has the same frames, and so the same rules.
  std::vector<Shortcut> shortcuts_;  // One for each of those frames.
  uintptr_t last_start_ = 0;         // Of the code at which those shortcuts stop.
  std::vector<Word> latest_words_;
  tsl::robin_map<uint64_t, Known> known_;
  std::vector<Word> known_words_;
  std::vector<Frame> known_frames_;
  uintptr_t callers_frame_pointer_ = 0;  // A copy whose address stays the same.
  std::vector<Frame> frames_;            // Those of unwind_plainly().
  uint64_t hash_ = 0;
};

bool is_called_by(const void* function);

// Whether exit() is among the callers.
bool is_exiting();

bool is_in_signal_handler();

}  // namespace gpumemtrace::preload
