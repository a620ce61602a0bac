// The runtime's life: it starts on first use, retains primary contexts, and releases them at exit.
#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

#include "common/machine.h"
#include "common/signals.h"
#include "runtime/call.h"
#include "runtime/program.h"

namespace cudart {
namespace {

struct Primary {
  std::atomic<CUcontext> context{nullptr};
  int references = 0;
};

std::mutex mutex;
Primary primaries[sim::kMaxDevices];
std::atomic<bool> unloading{false};
thread_local int chosen_device = 0;

void shut_down() {
  unloading = true;
  unload_programs();
  for (int device = 0; device < sim::kMaxDevices; ++device) {
    for (int i = 0; i < primaries[device].references; ++i) {
      loaded_driver()->cuDevicePrimaryCtxRelease.attempt(device);
    }
  }
}

cudaError_t start() {
  if (loaded_driver() == nullptr) return cudaErrorInsufficientDriver;
  const CUresult status = loaded_driver()->cuInit.attempt(0);
  if (status == CUDA_SUCCESS) std::atexit(shut_down);
  return static_cast<cudaError_t>(status);
}

bool has_primary_context(int device) {
  unsigned flags = 0;
  int active = 0;
  driver().cuDevicePrimaryCtxGetState(device, &flags, &active);
  return active != 0;
}

// -1 unless `context` is a primary context that this runtime has retained.
int device_of_primary(CUcontext context) {
  for (int device = 0; device < sim::kMaxDevices; ++device) {
    if (primaries[device].context == context) return device;
  }
  return -1;
}

void set_device(int device) {
  driver().cuCtxSetCurrent(primary_context(device));
  chosen_device = device;
}

void reset() {
  const int device = current_device();
  if (CUcontext context = current_context()) {
    unsigned version = 0;
    if (driver().cuCtxGetApiVersion.attempt(context, &version) != CUDA_SUCCESS) return;
    // A context that the program made itself is left alone.
    if (!has_primary_context(device) || primary_context(device) != context) return;
  }
  driver().cuDevicePrimaryCtxReset(device);
}

// The runtime's own contexts always have the flag for mapping host memory.
void get_device_flags(unsigned* flags) {
  CUcontext context = current_context();
  if (context != nullptr && device_of_primary(context) < 0) return driver().cuCtxGetFlags(flags);
  int active = 0;
  driver().cuDevicePrimaryCtxGetState(current_device(), flags, &active);
  *flags |= cudaDeviceMapHost;
}

// All devices are alike, so the first one is as good as any.
void choose_device(int* device, const cudaDeviceProp* wanted) {
  require(wanted != nullptr);
  driver().cuDeviceGet(device, 0);
}

void set_valid_devices(int* devices, int count) {
  require(count >= 0 && (devices != nullptr || count == 0));
  for (int i = 0, device = 0; i < count; ++i) driver().cuDeviceGet(&device, devices[i]);
  if (count > 0 && current_context() == nullptr) chosen_device = devices[0];
}

void get_device_count(int* count) {
  deref(count) = 0;
  driver().cuDeviceGetCount(count);
}

void get_driver_version(int* version) {
  deref(version) = 0;
  if (loaded_driver() != nullptr) loaded_driver()->cuDriverGetVersion(version);
}

void get_entry_point(const char* name, void** address, unsigned version, unsigned long long flags,
                     cudaDriverEntryPointQueryResult* result) {
  if (flags == cudaEnableDefault && uses_per_thread_stream())
    flags = cudaEnablePerThreadDefaultStream;
  driver().cuGetProcAddress(name, address, version, flags, result);
}

void get_own_entry_point(const char* name, void** address, unsigned long long flags,
                         cudaDriverEntryPointQueryResult* result) {
  int version = 0;
  cudaRuntimeGetVersion(&version);
  get_entry_point(name, address, version, flags, result);
}

}  // namespace

bool has_shut_down() { return unloading; }

const Driver& driver() {
  static const cudaError_t error = start();
  require(error == cudaSuccess, error);
  return *loaded_driver();
}

CUcontext primary_context(int device) {
  const bool active = has_primary_context(device);
  require(device < sim::kMaxDevices, cudaErrorInvalidDevice);
  const sim::Lock lock{mutex};
  Primary& primary = primaries[device];
  if (!active || primary.references == 0) {
    CUcontext context = nullptr;
    driver().cuDevicePrimaryCtxRetain(&context, device);
    primary.context = context;
    ++primary.references;
  }
  return primary.context;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  driver().cuCtxGetCurrent(&context);
  return context;
}

int current_device() {
  CUcontext context = current_context();
  if (context == nullptr) return chosen_device;
  int device = device_of_primary(context);
  if (device < 0 && driver().cuCtxGetDevice.attempt(&device) != CUDA_SUCCESS) return chosen_device;
  return device;
}

const Driver& in_context() {
  const Driver& api = driver();
  int device = 0;
  const CUresult status = api.cuCtxGetDevice.attempt(&device);
  if (status == CUDA_ERROR_INVALID_CONTEXT || status == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
    set_device(current_device());
    return api;
  }
  check(status);
  // Other code made the primary context, but the runtime still holds a reference of its own.
  if (primaries[device].context == nullptr && has_primary_context(device)) primary_context(device);
  return api;
}

}  // namespace cudart

using namespace cudart;
SIM_EXPORT(cudaDriverGetVersion, 1, get_driver_version);
SIM_EXPORT(cudaGetDeviceCount, 1, get_device_count);
SIM_EXPORT(cudaGetDevice, 1, [](int* device) { deref(device) = current_device(); });
SIM_EXPORT(cudaSetDevice, 1, set_device);
SIM_EXPORT(cudaInitDevice, 3, [](int device, unsigned, unsigned) { primary_context(device); });
SIM_EXPORT(cudaSetDeviceFlags, 1,
           [](unsigned flags) { driver().cuDevicePrimaryCtxSetFlags(current_device(), flags); });
SIM_EXPORT(cudaGetDeviceFlags, 1, get_device_flags);
SIM_EXPORT(cudaChooseDevice, 2, choose_device);
SIM_EXPORT(cudaSetValidDevices, 2, set_valid_devices);
SIM_EXPORT(cudaDeviceGetLimit, 2, in_context().cuCtxGetLimit);
SIM_EXPORT(cudaDeviceSetLimit, 2, in_context().cuCtxSetLimit);
SIM_EXPORT(cudaDeviceGetCacheConfig, 1, in_context().cuCtxGetCacheConfig);
SIM_EXPORT(cudaDeviceSetCacheConfig, 1, in_context().cuCtxSetCacheConfig);
SIM_EXPORT(cudaDeviceGetSharedMemConfig, 1, in_context().cuCtxGetSharedMemConfig);
SIM_EXPORT(cudaDeviceSetSharedMemConfig, 1, in_context().cuCtxSetSharedMemConfig);
SIM_EXPORT(cudaCtxResetPersistingL2Cache, 0, in_context().cuCtxResetPersistingL2Cache);
SIM_EXPORT(cudaDeviceGetByPCIBusId, 2, driver().cuDeviceGetByPCIBusId);
SIM_EXPORT(cudaDeviceGetP2PAttribute, 4, driver().cuDeviceGetP2PAttribute);
// The device is always idle, so no write from another device is ever outstanding.
SIM_EXPORT(cudaDeviceFlushGPUDirectRDMAWrites, 2, [](auto, auto) { in_context(); });
// These only signal to a profiler, and none listens. Their header is not in every toolkit.
extern "C" cudaError_t cudaProfilerStart(), cudaProfilerStop();
SIM_EXPORT(cudaProfilerStart, 0, in_context);
SIM_EXPORT(cudaProfilerStop, 0, in_context);
SIM_EXPORT(cudaDeviceReset, 0, reset);
SIM_EXPORT(cudaDeviceSynchronize, 0, in_context().cuCtxSynchronize);
SIM_EXPORT(cudaDeviceGetAttribute, 3, driver().cuDeviceGetAttribute);
SIM_EXPORT(cudaDeviceGetPCIBusId, 3, driver().cuDeviceGetPCIBusId);
SIM_EXPORT(cudaDeviceCanAccessPeer, 3, driver().cuDeviceCanAccessPeer);
SIM_EXPORT(cudaDeviceEnablePeerAccess, 2, [](int peer, unsigned flags) {
  in_context().cuCtxEnablePeerAccess(primary_context(peer), flags);
});
SIM_EXPORT(cudaDeviceDisablePeerAccess, 1,
           [](int peer) { in_context().cuCtxDisablePeerAccess(primary_context(peer)); });
SIM_EXPORT_TWINS(cudaGetDriverEntryPoint, _ptsz, 4, get_own_entry_point);
SIM_EXPORT_TWINS(cudaGetDriverEntryPointByVersion, _ptsz, 5, get_entry_point);
