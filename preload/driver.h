// The real driver: where each hook forwards to, and the few questions that we ask it ourselves.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "preload/cuda_api.h"

namespace gpumemtrace::preload {

class Driver {
 public:
  // Null until the host has loaded a driver. We never load one.
  static const Driver* get() {
    const Driver* driver = loaded_.load(std::memory_order_acquire);
    return driver != nullptr ? driver : load();
  }

  // The driver's own export, and the next definition after ours, which may be another preload's.
  void* exported(Api api) const { return exported_[index(api)]; }
  void* next(Api api) const { return next_[index(api)]; }
  // Told by the debugger's and OpenGL's entry points, which stand-ins have no use for.
  bool is_nvidias() const {
    return find("cudbgGetAPI") != nullptr || find("cuGraphicsGLRegisterBuffer") != nullptr;
  }
  bool is_simulated() const { return find("gpumemtrace_sim_check") != nullptr; }

  // Calls a function that may be missing, and says whether it succeeded.
  template <class Function, class... Arguments>
  static bool ask(Function* function, Arguments... arguments) {
    return function != nullptr && function(arguments...) == CUDA_SUCCESS;
  }

  std::string device_name(int device) const;
  std::string device_uuid(int device) const;
  std::optional<uint64_t> capture_id(CUstream stream) const;

 private:
  static const Driver* load();
  explicit Driver(void* handle);
  void* find(const char* name) const;

  static constinit inline std::atomic<const Driver*> loaded_{};
  void* handle_;
  std::array<void*, api_count> exported_{};
  std::array<void*, api_count> next_{};

 public:
#define QUERY(name) decltype(&::name) const name = reinterpret_cast<decltype(&::name)>(find(#name))
  QUERY(cuDriverGetVersion);
  QUERY(cuCtxGetCurrent);
  QUERY(cuCtxGetDevice);
  QUERY(cuCtxPushCurrent_v2);
  QUERY(cuCtxPopCurrent_v2);
  QUERY(cuDeviceGetCount);
  QUERY(cuMemGetAllocationGranularity);
  QUERY(cuDeviceGetName);
  QUERY(cuDeviceGetUuid);
  QUERY(cuDeviceGetUuid_v2);
  QUERY(cuDeviceTotalMem_v2);
  QUERY(cuDevicePrimaryCtxGetState);
  QUERY(cuStreamGetCtx);
  QUERY(cuStreamIsCapturing);
  QUERY(cuStreamGetCaptureInfo);
  QUERY(cuStreamGetCaptureInfo_v2);
  QUERY(cuThreadExchangeStreamCaptureMode);
  // These may invalidate a stream capture. Ask them only through Graphs::outside_capture().
  QUERY(cuMemGetInfo_v2);
  QUERY(cuMemPoolGetAttribute);
  QUERY(cuDeviceGetDefaultMemPool);
  QUERY(cuDeviceGetGraphMemAttribute);
  // So may these, which are called only at the program's request.
  QUERY(cuCtxSynchronize);
  QUERY(cuMemCreate);
  QUERY(cuMemRelease);
  QUERY(cuMemPoolTrimTo);
  QUERY(cuDeviceGraphMemTrim);
#undef QUERY
};

// The runtime or the CUPTI that a piece of code would have reached without us. A process may hold
// two runtimes, and either may be invisible from here.
struct CallersLibrary {
  std::array<void*, api_count> functions{};
  decltype(&cudaGetDevice) get_device = nullptr;

  static const CallersLibrary* find(Library library, uintptr_t return_address);
};

}  // namespace gpumemtrace::preload
