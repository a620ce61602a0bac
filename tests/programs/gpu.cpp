// Short, checked forms of the driver calls that many scenarios make.
#include "gpu.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <vector>

CUcontext use_device(int ordinal) {
  CUcontext context = nullptr;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, ordinal));
  CHECK(cuCtxSetCurrent(context));
  return context;
}

CUcontext create_context(int ordinal) {
  CUcontext context = nullptr;
  CHECK(cuInit(0));
  CHECK(cuCtxCreate(&context, nullptr, 0, ordinal));
  return context;
}

size_t total_bytes(int ordinal) {
  size_t total = 0;
  CHECK(cuDeviceTotalMem(&total, ordinal));
  return total;
}

size_t free_bytes() {
  size_t available = 0;
  size_t total = 0;
  CHECK(cuMemGetInfo(&available, &total));
  return available;
}

CUdeviceptr allocate(size_t size_bytes) {
  CUdeviceptr address = 0;
  CHECK(cuMemAlloc(&address, size_bytes));
  return address;
}

CUdeviceptr allocate_async(size_t size_bytes, CUstream stream) {
  CUdeviceptr address = 0;
  CHECK(cuMemAllocAsync(&address, size_bytes, stream));
  return address;
}

CUdeviceptr allocate_from(CUmemoryPool pool, size_t size_bytes, CUstream stream) {
  CUdeviceptr address = 0;
  CHECK(cuMemAllocFromPoolAsync(&address, size_bytes, pool, stream));
  return address;
}

CUstream create_stream() {
  CUstream stream = nullptr;
  CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUevent create_event() {
  CUevent event = nullptr;
  CHECK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  return event;
}

CUmemoryPool create_pool(int ordinal, uint64_t release_threshold_bytes) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  CUmemoryPool pool = nullptr;
  CHECK(cuMemPoolCreate(&pool, &properties));
  CHECK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &release_threshold_bytes));
  return pool;
}

uint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute) {
  uint64_t value = 0;
  CHECK(cuMemPoolGetAttribute(pool, attribute, &value));
  return value;
}

CUmemAllocationProp on_device(int ordinal) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  return properties;
}

CUmemGenericAllocationHandle create_physical(size_t size_bytes, const CUmemAllocationProp& where) {
  CUmemGenericAllocationHandle handle = 0;
  CHECK(cuMemCreate(&handle, size_bytes, &where, 0));
  return handle;
}

SharedPhysical create_shared_physical(size_t size_bytes, int ordinal) {
  constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  CUmemAllocationProp where = on_device(ordinal);
  where.requestedHandleTypes = by_descriptor;
  SharedPhysical memory{create_physical(size_bytes, where)};
  int descriptor = -1;
  CHECK(cuMemExportToShareableHandle(&descriptor, memory.exported, by_descriptor, 0));
  CHECK(cuMemImportFromShareableHandle(
      &memory.imported, reinterpret_cast<void*>(intptr_t{descriptor}), by_descriptor));
  close(descriptor);
  return memory;
}

CUdeviceptr reserve_addresses(size_t size_bytes) {
  CUdeviceptr address = 0;
  CHECK(cuMemAddressReserve(&address, size_bytes, 0, 0, 0));
  return address;
}

CUdeviceptr map_anywhere(CUmemGenericAllocationHandle handle, size_t size_bytes) {
  const CUdeviceptr address = reserve_addresses(size_bytes);
  CHECK(cuMemMap(address, size_bytes, 0, handle, 0));
  return address;
}

CUarray create_array(size_t width, size_t height) {
  const CUDA_ARRAY_DESCRIPTOR shape{width, height, CU_AD_FORMAT_FLOAT, 1};
  CUarray array = nullptr;
  CHECK(cuArrayCreate(&array, &shape));
  return array;
}

const char* const module_ptx = R"(.version 7.0
.target sm_75
.address_size 64
.visible .global .align 4 .b8 table[1048576];
.visible .entry idle() { ret; }
)";

CUgraph capture(CUstream stream, const std::function<void()>& body, CUstreamCaptureMode mode) {
  CUgraph graph = nullptr;
  CHECK(cuStreamBeginCapture(stream, mode));
  body();
  CHECK(cuStreamEndCapture(stream, &graph));
  return graph;
}

CUgraphExec instantiate(CUgraph graph, unsigned flags) {
  CUgraphExec executable = nullptr;
  CHECK(cuGraphInstantiateWithFlags(&executable, graph, flags));
  return executable;
}

void launch_and_wait(CUgraphExec executable, CUstream stream) {
  CHECK(cuGraphLaunch(executable, stream));
  CHECK(cuStreamSynchronize(stream));
}

namespace {

void export_until_closed(int socket, int blocks, size_t size_bytes) {
  use_device(0);
  std::vector<CUdeviceptr> addresses(blocks);
  for (CUdeviceptr& address : addresses) {
    address = allocate(size_bytes);
    CUipcMemHandle handle{};
    CHECK(cuIpcGetMemHandle(&handle, address));
    EXPECT(sizeof handle, write(socket, &handle, sizeof handle));
  }
  char nothing = 0;
  EXPECT(0, read(socket, &nothing, 1));
  for (const CUdeviceptr address : addresses) CHECK(cuMemFree(address));
}

}  // namespace

Exporter::Exporter(int blocks, size_t size_bytes) {
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
  pid_ = fork();
  close(ends[pid_ == 0 ? 0 : 1]);
  if (pid_ == 0) {
    export_until_closed(ends[1], blocks, size_bytes);
    std::exit(0);
  }
  socket_ = ends[0];
}

Exporter::~Exporter() {
  close(socket_);
  wait_for_success(pid_);
}

CUipcMemHandle Exporter::next_handle() const {
  CUipcMemHandle handle{};
  EXPECT(sizeof handle, read(socket_, &handle, sizeof handle));
  return handle;
}

CUdeviceptr open_ipc(const CUipcMemHandle& handle) {
  CUdeviceptr address = 0;
  CHECK(cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  return address;
}

void wait_for_success(int pid) {
  int status = 0;
  EXPECT(pid, waitpid(pid, &status, 0));
  CHECK(status);
}
