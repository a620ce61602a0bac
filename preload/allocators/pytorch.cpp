// PyTorch's allocator tells its profiler of every block through two functions in libc10. These
// stand in front of them, and of one that lets the agent in, and pass every call on.
#include <atomic>
#include <cerrno>

#include "preload/allocators/allocator.h"
#include "preload/host/loader.h"
#include "preload/host/thread_state.h"
#include "preload/torch/agent.h"
#include "preload/torch/purposes.h"

#define EXPORTED __attribute__((visibility("default")))

namespace c10 {

struct EXPORTED Device {
  static constexpr int8_t cuda = 1;
  int8_t type;
  int8_t index;
};

namespace {

using namespace gpumemtrace::preload;

constexpr Allocator pytorch{"pytorch", Kind::tensor, "", state_purpose, note_release};

// Python loads libc10 with RTLD_LOCAL, where RTLD_NEXT does not look.
template <class... Arguments>
void forward(std::atomic<void*>& real, const char* name, Arguments... arguments) {
  if (real.load(std::memory_order_acquire) == nullptr) {
    const Scoped keeps_errno(errno, errno);
    const DlerrorKeeper keeper;
    const auto module = module_named("libc10.so");
    void* library = open_if_loaded(module ? module->path : "");
    void* next = next_symbol(name);
    real = next != nullptr || library == nullptr ? next : real_dlsym(library, name);
  }
  if (void* function = real) reinterpret_cast<void (*)(Arguments...)>(function)(arguments...);
}

}  // namespace

EXPORTED void reportMemoryUsageToProfiler(void* address, int64_t change_bytes,
                                          size_t allocated_bytes, size_t reserved_bytes,
                                          Device device) {
  static constinit std::atomic<void*> real;
  const auto key = reinterpret_cast<uintptr_t>(address);
  if (device.type == Device::cuda && change_bytes > 0) {
    find_python_functions();
    block_allocated(pytorch, key,
                    {device.index, static_cast<uint64_t>(change_bytes), GPUMEMTRACE_CALLER()});
    wake_agent_if_wanted();
  } else if (device.type == Device::cuda && change_bytes < 0) {
    block_freed(pytorch, key);
  }
  forward(real, STANDS_IN_FOR("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"), address,
          change_bytes, allocated_bytes, reserved_bytes, device);
}

EXPORTED void reportOutOfMemoryToProfiler(int64_t size_bytes, size_t allocated_bytes,
                                          size_t reserved_bytes, Device device) {
  static constinit std::atomic<void*> real;
  if (device.type == Device::cuda) {
    find_python_functions();
    block_refused(pytorch, {device.index, static_cast<uint64_t>(size_bytes), GPUMEMTRACE_CALLER()});
    note_refusal();
    wake_agent_if_wanted();
  }
  forward(real, STANDS_IN_FOR("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"), size_bytes,
          allocated_bytes, reserved_bytes, device);
}

class EXPORTED WarningHandler;

namespace WarningUtils {

// Each of PyTorch's Python functions calls this as it starts and as it ends. The thread then holds
// the GIL and none of the allocator's locks, so this is where the agent can work on any thread.
EXPORTED void set_warning_handler(WarningHandler* handler) noexcept {
  static constinit std::atomic<void*> real;
  forward(real, STANDS_IN_FOR("_ZN3c1012WarningUtils19set_warning_handlerEPNS_14WarningHandlerE"),
          handler);
  run_errands();
}

}  // namespace WarningUtils
}  // namespace c10
