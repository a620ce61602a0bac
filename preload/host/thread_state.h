// What the profiler keeps for each thread.
#pragma once

#include <cerrno>

#include "ledger/ranges.h"
#include "preload/stacks/unwinder.h"

namespace gpumemtrace::preload {

struct CallInfo;
class Session;

// On the heap, since thread-local storage comes out of every thread's stack.
struct ThreadData {
  // A forked child has a session of its own, in which none of its parent's ranges is open.
  ledger::ThreadRanges& ranges_in(const Session& session) {
    if (std::exchange(session_of_ranges, &session) != &session) ranges = {};
    return ranges;
  }

  const Session* session_of_ranges = nullptr;
  ledger::ThreadRanges ranges;
  Unwinder unwinder;
  std::string api_text;  // What the latest call of the API returned.
  std::string api_error;
};

struct ThreadState {
  ThreadData* data;
  CallInfo* runtime_call;       // The runtime wrapper that is running, if any.
  const CallInfo* driver_call;  // The innermost driver wrapper that is running, if any.
  bool busy;         // In a driver wrapper or in the profiler: further hooks only forward.
  bool in_profiler;  // In our own code, which a signal handler must not enter a second time.
  bool holds_ledger;
};

extern constinit thread_local ThreadState this_thread __attribute__((tls_model("initial-exec")));

ThreadData& make_thread_data();
inline ThreadData& thread_data() {
  return this_thread.data ? *this_thread.data : make_thread_data();
}

// Whether a thread other than this one has used CUDA or NVTX, and has not ended.
bool other_threads_use_cuda();

// Sets a variable for the length of a scope, even one that an exception or a cancellation leaves.
template <class T>
class Scoped {
 public:
  Scoped(T& variable, std::type_identity_t<T> value)
      : variable_(variable), before_(std::exchange(variable, value)) {}
  ~Scoped() { variable_ = before_; }
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;

 private:
  T& variable_;
  T before_;
};

// Runs profiler code on a host's thread: errno is kept, hooks beneath it only forward, and an
// exception goes to `on_error` and no further.
void as_profiler(auto&& work, auto&& on_error) {
  const Scoped keeps_errno(errno, errno);
  const Scoped busy(this_thread.busy, true);
  const Scoped inside(this_thread.in_profiler, true);
  try {
    work();
  } catch (const std::exception& error) {
    on_error(error);
  }
}

void as_profiler(auto&& work) {
  as_profiler(work, [](const std::exception&) {});
}

}  // namespace gpumemtrace::preload
