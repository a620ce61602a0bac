// A C++ plug-in that frees its memory while its stack unwinds.
#include <cuda.h>
#include <pthread.h>

#include <stdexcept>

namespace {

int success = 1;

struct Buffer {
  CUdeviceptr address = 0;
  Buffer() {
    CUcontext context = nullptr;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuMemAlloc(&address, 4096);
  }
  ~Buffer() { cuMemFree(address); }
};

// Before the plug-in's first function is called, and before any of the host's code uses CUDA.
const Buffer made_while_loading;

}  // namespace

extern "C" void* throw_and_catch(void*) {
  try {
    const Buffer buffer;
    throw std::runtime_error("expected");
  } catch (const std::runtime_error&) {
    return &success;
  }
}

extern "C" void* leave_thread(void*) {
  const Buffer buffer;
  pthread_exit(&success);
}
