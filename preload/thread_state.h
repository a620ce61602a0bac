// What the profiler keeps for each thread.
#pragma once

#include "ledger/ranges.h"
#include "preload/unwinder.h"

namespace gpumemtrace::preload {

struct CallInfo;

// On the heap, since thread-local storage comes out of every thread's stack.
struct ThreadData {
  ledger::ThreadRanges ranges;
  Unwinder unwinder;
  std::string api_text;  // What the latest call of the API returned.
  std::string api_error;
};

struct ThreadState {
  ThreadData* data;
  CallInfo* runtime_call;  // The runtime wrapper that is running, if any.
  bool busy;               // In a driver wrapper or in the profiler: further hooks only forward.
  bool holds_ledger;
};

extern constinit thread_local ThreadState this_thread __attribute__((tls_model("initial-exec")));

ThreadData& make_thread_data();
inline ThreadData& thread_data() {
  return this_thread.data ? *this_thread.data : make_thread_data();
}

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

}  // namespace gpumemtrace::preload
