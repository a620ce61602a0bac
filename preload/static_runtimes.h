// Frees that a statically linked runtime refuses during exit.
//
// A destructor of a global object can run after the runtime has shut down. Its cudaFree then
// returns an error and never reaches the driver, and no export of ours stands in front of a static
// runtime. So that such a block is not called a leak, the runtime's free functions get a jump to
// our wrappers for the rest of the exit. Where that cannot be done, the leak carries a doubt.
#pragma once

#include "preload/session.h"

namespace gpumemtrace::preload {

// A runtime gives itself away by asking cuGetProcAddress for cuGetProcAddress.
void note_runtime_at(uintptr_t address);

// To be called during exit, before the destructors of the objects that are older than CUDA.
void watch_static_runtimes(Session& session);

// Names each static runtime that was not watched in the ledger's notes.
void note_unwatched_runtimes(Session& session);

// Takes the jump out of a watched function for the length of a call to it.
class JumpLifted {
 public:
  explicit JumpLifted(void* function);
  ~JumpLifted();
  JumpLifted(const JumpLifted&) = delete;
  JumpLifted& operator=(const JumpLifted&) = delete;

 private:
  const struct Jump* jump_;
};

}  // namespace gpumemtrace::preload
