// How a function enters the runtime, and how it gets a driver and a context to work with.
#pragma once

#include "common/parameters.h"
#include "runtime/driver_api.h"

namespace cudart {

/// What a caller's pointer points at. Fails the call if it is null.
template <class T>
T& deref(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

/// Frees with a driver function. The runtime accepts a null pointer, and does nothing for it.
template <class Function>
void release(const Function& function, void* pointer) {
  if (pointer != nullptr) function(pointer);
}

/// The runtime shuts down during exit. Every call fails after that.
bool has_shut_down();

/// The driver, initialized.
const Driver& driver();

/// The driver, with a context current: the thread's own, or else its device's primary context.
const Driver& in_context();

/// Creates the context if the device has none.
CUcontext primary_context(int device);

int current_device();

/// Null if the thread has none.
CUcontext current_context();

/// Runs `body`, and keeps its failure as the thread's last error.
cudaError_t run_call(bool per_thread_stream, void (*body)(const void*), const void* closure);

template <class Body>
cudaError_t run_call(bool per_thread_stream, const Body& body) {
  const auto invoke = [](const void* closure) { (*static_cast<const Body*>(closure))(); };
  return run_call(per_thread_stream, invoke, &body);
}

}  // namespace cudart

#define SIM_DEFINE(symbol, Type, per_thread, arity, ...)                                \
  extern "C" cudaError_t symbol(SIM_PARAMETERS_##arity(Type)) {                         \
    return cudart::run_call(per_thread, [&] { (__VA_ARGS__)(SIM_ARGUMENTS_##arity); }); \
  }                                                                                     \
  static_assert(true)

/// Defines the declared function `name`. The last argument implements it, and fails by throwing
/// Failure. It may be a driver function with the same arguments: `in_context().cuMemGetInfo`.
#define SIM_EXPORT(name, arity, ...) SIM_DEFINE(name, decltype(&name), false, arity, __VA_ARGS__)

/// SIM_EXPORT, and its twin (`twin` is _ptsz or _ptds) for which stream 0 is the per-thread stream.
#define SIM_EXPORT_TWINS(name, twin, arity, ...) \
  SIM_EXPORT(name, arity, __VA_ARGS__);          \
  SIM_DEFINE(name##twin, decltype(&name), true, arity, __VA_ARGS__)
