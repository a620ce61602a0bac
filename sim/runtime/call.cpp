// Each thread's last error, and the names of errors.
#include "runtime/call.h"

#include <cuda_runtime_api.h>

#include <new>
#include <utility>

#include "common/error_text.h"

namespace cudart {
namespace {

thread_local cudaError_t last_error = cudaSuccess;
thread_local bool per_thread_stream_in_use = false;

}  // namespace

bool uses_per_thread_stream() { return per_thread_stream_in_use; }

cudaError_t run_call(bool per_thread_stream, void (*body)(const void*), const void* closure) {
  if (has_shut_down()) return last_error = cudaErrorCudartUnloading;
  per_thread_stream_in_use = per_thread_stream;
  try {
    body(closure);
    return cudaSuccess;
  } catch (const Failure& failure) {
    return last_error = failure.error;
  } catch (const std::bad_alloc&) {
    return last_error = cudaErrorMemoryAllocation;
  }
}

}  // namespace cudart

cudaError_t cudaGetLastError() { return std::exchange(cudart::last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return cudart::last_error; }

const char* cudaGetErrorName(cudaError_t error) {
  switch (error) {
    // clang-format off
#define SIM_NAME(enumerator) case enumerator: return #enumerator;
#include "runtime_errors.inc"
    // clang-format on
    default: return "unrecognized error code";
  }
}

const char* cudaGetErrorString(cudaError_t error) {
  return sim::error_message(error, cudaGetErrorName(error));
}
