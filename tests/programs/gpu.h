// Short, checked forms of the driver calls that many scenarios make.
#pragma once

#include <cuda.h>

#include <functional>

#include "scenario.h"

// Initializes CUDA, retains the device's primary context and makes it current.
CUcontext use_device(int ordinal);
CUcontext create_context(int ordinal);
size_t total_bytes(int ordinal);
size_t free_bytes();

CUdeviceptr allocate(size_t size_bytes);
CUdeviceptr allocate_async(size_t size_bytes, CUstream stream);
CUdeviceptr allocate_from(CUmemoryPool pool, size_t size_bytes, CUstream stream);
CUstream create_stream();
CUevent create_event();
CUmemoryPool create_pool(int ordinal, uint64_t release_threshold_bytes);
uint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute);

// Sizes for these are multiples of 2 MiB, the granularity of every GPU so far.
CUmemAllocationProp on_device(int ordinal);
CUmemGenericAllocationHandle create_physical(size_t size_bytes, const CUmemAllocationProp& where);
// Physical memory that this process has exported as a descriptor, and then imported from that.
struct SharedPhysical {
  CUmemGenericAllocationHandle exported = 0;
  CUmemGenericAllocationHandle imported = 0;
};
SharedPhysical create_shared_physical(size_t size_bytes, int ordinal);
CUdeviceptr reserve_addresses(size_t size_bytes);
CUdeviceptr map_anywhere(CUmemGenericAllocationHandle handle, size_t size_bytes);

// An array of floats with one channel.
CUarray create_array(size_t width, size_t height);

// A module with an empty kernel and a static variable, `table`, of 1 MiB.
extern const char* const module_ptx;

// Records `body`, and fails if anything invalidated the capture.
CUgraph capture(CUstream stream, const std::function<void()>& body,
                CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL);
CUgraphExec instantiate(CUgraph graph, unsigned flags = 0);
void launch_and_wait(CUgraphExec executable, CUstream stream);

// Another process that exports blocks of device 0 for as long as this object lives.
// Make it before this process initializes CUDA, which does not survive a fork.
class Exporter {
 public:
  Exporter(int blocks, size_t size_bytes);
  ~Exporter();
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;
  CUipcMemHandle next_handle() const;

 private:
  int socket_;
  int pid_;
};

CUdeviceptr open_ipc(const CUipcMemHandle& handle);
void wait_for_success(int pid);
