// Objects that cost device memory without any allocation call, and IPC mappings.
#include <dlfcn.h>

#include "gpu.h"

static void launch_carelessly() {
  create_event();
  create_stream();
}

static void launch_carefully() {
  CUevent event = create_event();
  CUstream stream = nullptr;
  CHECK(cuStreamCreateWithPriority(&stream, 0, 0));
  CHECK(cuStreamDestroy(stream));
  CHECK(cuEventDestroy(event));
}

SCENARIO(events_and_streams) {
  use_device(0);
  for (int i = 0; i < 100; ++i) {
    launch_carelessly();
    launch_carefully();
  }
}

static CUmodule load_work_item() {
  CUmodule module = nullptr;
  CHECK(cuModuleLoadData(&module, module_ptx));
  return module;
}

SCENARIO(modules_per_work_item) {
  use_device(0);
  for (int i = 0; i < 40; ++i) {
    CUmodule module = load_work_item();
    if (i >= 38) CHECK(cuModuleUnload(module));
  }
}

SCENARIO(other_handles) {
  use_device(0);
  CUstream stream = create_stream();
  for (int i = 0; i < 3; ++i) {
    CUlibrary library = nullptr;
    CHECK(cuLibraryLoadData(&library, module_ptx, nullptr, nullptr, 0, nullptr, nullptr, 0));
    CUmemoryPool pool = create_pool(0, 0);
    CUgraphExec executable = instantiate(capture(stream, [] {}));
    CUcontext context = create_context(0);
    CHECK(cuCtxPopCurrent(nullptr));
    if (i == 0) continue;
    CHECK(cuCtxDestroy(context));
    CHECK(cuGraphExecDestroy(executable));
    CHECK(cuMemPoolDestroy(pool));
    CHECK(cuLibraryUnload(library));
  }
}

SCENARIO(handles_end_with_their_context) {
  use_device(0);
  launch_carelessly();
  CHECK(cuDevicePrimaryCtxReset(0));
  use_device(0);
  launch_carefully();
}

SCENARIO(ipc_opened_twice) {
  const Exporter exporter(1, 8 * MiB);
  use_device(0);
  const CUipcMemHandle handle = exporter.next_handle();
  const CUdeviceptr address = open_ipc(handle);
  EXPECT(true, open_ipc(handle) == address);
  for (int i = 0; i < number_argument(0); ++i) CHECK(cuIpcCloseMemHandle(address));
}

SCENARIO(transport_keeps_mappings) {
  const Exporter exporter(5, 8 * MiB);
  use_device(0);
  void* transport = open_library(argument(0), RTLD_LOCAL);
  const auto receive = find<CUdeviceptr(CUipcMemHandle)>(transport, "plugin_open");
  for (int i = 0; i < 5; ++i) {
    const CUdeviceptr address = receive(exporter.next_handle());
    if (i == 0) CHECK(cuIpcCloseMemHandle(address));
  }
}
