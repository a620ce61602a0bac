// The real driver: its exports, and the few questions that we ask it ourselves.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "preload/driver/cuda_api.h"

namespace gpumemtrace::preload {

class Driver {
 public:
  // We never load a driver. Until the host has, this gives one that has no functions.
  static const Driver& get() {
    const Driver* driver = loaded_.load(std::memory_order_acquire);
    return driver != nullptr ? *driver : load();
  }
  static const Driver* if_loaded() { return loaded_.load(std::memory_order_acquire); }
  // Called when cuInit has returned. If no library named libcuda is loaded by then, whichever one
  // defines cuInit is taken for the driver.
  static void note_init() { init_returned_ = true; }

  bool is_loaded() const { return handle_ != nullptr; }
  void* exported(Api api) const { return exported_[index(api)]; }
  // NVIDIA's own driver is recognised by its entry points for the debugger and for OpenGL, which
  // stand-ins lack.
  bool is_nvidias() const {
    return find("cudbgGetAPI") != nullptr || find("cuGraphicsGLRegisterBuffer") != nullptr;
  }
  bool is_simulated() const { return find("gpumemtrace_sim_check") != nullptr; }
  // Asks the simulated driver for its remarks on the run, and says whether it makes any.
  using Listener = void (*)(int type, const char* text);
  bool listen_to_simulator(Listener listener) const {
    void* listen = find("gpumemtrace_sim_listen");
    if (listen != nullptr) reinterpret_cast<void (*)(Listener)>(listen)(listener);
    return listen != nullptr;
  }

  // Calls a function that may be missing, and says whether it succeeded.
  template <class Function, class... Arguments>
  static bool ask(Function* function, Arguments... arguments) {
    return function != nullptr && function(arguments...) == CUDA_SUCCESS;
  }

  std::string device_name(int device) const;
  std::string device_uuid(int device) const;
  std::optional<uint64_t> capture_id(CUstream stream) const;

 private:
  static const Driver& load();
  explicit Driver(void* handle);
  void* find(const char* name) const;
  void* find_as_program(const char* name) const;

  static constinit inline std::atomic<const Driver*> loaded_{};
  static constinit inline std::atomic<bool> init_returned_{};
  void* handle_;
  std::array<void*, api_count> exported_{};

 public:
#define QUERY(name) decltype(&::name) const name = reinterpret_cast<decltype(&::name)>(find(#name))
// Another preload may give the program a quota, which our figures and our ballast must respect.
#define QUERY_AS_PROGRAM(name) \
  decltype(&::name) const name = reinterpret_cast<decltype(&::name)>(find_as_program(#name))
  QUERY(cuGetProcAddress);
  QUERY(cuGetProcAddress_v2);
  QUERY(cuDriverGetVersion);
  QUERY(cuCtxGetCurrent);
  QUERY(cuCtxGetDevice);
  QUERY(cuCtxPushCurrent_v2);
  QUERY(cuCtxPopCurrent_v2);
  QUERY(cuDeviceGetCount);
  QUERY(cuDeviceGetAttribute);
  QUERY(cuMemGetAllocationGranularity);
  QUERY(cuDeviceGetName);
  QUERY(cuDeviceGetUuid);
  QUERY(cuDeviceGetUuid_v2);
  QUERY_AS_PROGRAM(cuDeviceTotalMem_v2);
  QUERY(cuDevicePrimaryCtxGetState);
  QUERY(cuStreamGetCtx);
  QUERY(cuStreamIsCapturing);
  QUERY(cuStreamGetCaptureInfo);
  QUERY(cuStreamGetCaptureInfo_v2);
  QUERY(cuThreadExchangeStreamCaptureMode);
  // These may invalidate a stream capture. Ask them only through Graphs::outside_capture().
  QUERY_AS_PROGRAM(cuMemGetInfo_v2);
  QUERY(cuMemGetAddressRange_v2);
  QUERY(cuPointerGetAttribute);
  QUERY(cuCtxGetLimit);
  QUERY(cuMemPoolGetAttribute);
  QUERY(cuDeviceGetDefaultMemPool);
  QUERY(cuDeviceGetGraphMemAttribute);
  // So may these, which are called only at the program's request.
  QUERY(cuCtxSynchronize);
  QUERY_AS_PROGRAM(cuMemCreate);
  QUERY_AS_PROGRAM(cuMemRelease);
  QUERY(cuMemPoolTrimTo);
  QUERY(cuDeviceGraphMemTrim);
#undef QUERY
#undef QUERY_AS_PROGRAM
};

}  // namespace gpumemtrace::preload
