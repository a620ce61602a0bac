// A function of the C library that one of our exports stands in front of.
#pragma once

#include <atomic>

#include "preload/host/loader.h"

namespace gpumemtrace::preload {

// Finding a function needs the loader, which a signal handler cannot use, and wipes a pending
// dlerror(). Call get() at the start, so that neither happens later.
template <class Function>
class NextFunction {
 public:
  explicit constexpr NextFunction(const char* name) : name_(name) {}

  Function* get() {
    if (found_ == nullptr) found_ = next_symbol(name_);
    return reinterpret_cast<Function*>(found_.load());
  }

 private:
  const char* name_;
  std::atomic<void*> found_{nullptr};
};

}  // namespace gpumemtrace::preload
