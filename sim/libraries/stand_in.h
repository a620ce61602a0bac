// What the stand-ins share. The toolkit may lack their libraries' headers, so each declares the few
// public types and numbers that it needs.
#pragma once

#include <cuda_runtime_api.h>

#include "common/dry_run.h"

namespace sim {

constexpr int kSuccess = 0;

/// Stores a function's result. `bad_argument` is the library's status for a null pointer.
template <class T>
int answer(T* output, T value, int bad_argument) {
  if (output == nullptr) return bad_argument;
  *output = value;
  return kSuccess;
}

/// A description of an operand or an operation. Nothing is computed, so nothing of it is kept.
struct Descriptor {};

inline int create_descriptor(Descriptor** descriptor, int bad_argument) {
  return descriptor == nullptr ? bad_argument : answer(descriptor, new Descriptor, bad_argument);
}

template <class Object>
int destroy(Object* object) {
  delete object;
  return kSuccess;
}

}  // namespace sim

/// Exports a function whose whole effect would be on results. Like a kernel, it is accepted and
/// does not run. Only its first argument, a handle or a descriptor, is read.
#define SIM_ACCEPT(name, status_if_null)                      \
  extern "C" int name(const void* first) {                    \
    return first == nullptr ? status_if_null : sim::kSuccess; \
  }                                                           \
  static_assert(true)
