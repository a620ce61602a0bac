// Blocks whose time or range the profiler learns late, or never.
#include <dlfcn.h>

#include <csignal>
#include <future>
#include <thread>

#include "gpu.h"

// Arguments: the plug-in, how many small blocks come and go afterwards, and "dies" or "exits".
SCENARIO(unseen_block_in_a_step) {
  const Range whole("main");
  use_device(0);
  void* plugin = open_library(argument(0), RTLD_DEEPBIND);
  {
    const Range range("step");
    const CUdeviceptr address = find<CUdeviceptr(size_t)>(plugin, "plugin_allocate")(256 * MiB);
    CHECK(find<int(CUdeviceptr)>(plugin, "plugin_free")(address));
  }
  const Range range("afterwards");
  for (int round = 0; round < number_argument(1); ++round) CHECK(cuMemFree(allocate(KiB)));
  if (!argument_is(2, "dies")) return;
  // Closing the library shows the bypass, whether or not CUPTI's thread has delivered a record yet.
  dlclose(plugin);
  raise(SIGKILL);
}

// A step hands work to a helper while a loader waits in a range. Argument: "plain", or "named" for
// a helper that pushes the step's range too.
SCENARIO(helper_beside_a_loader) {
  CUcontext context = use_device(0);
  std::promise<void> is_waiting;
  std::promise<void> is_done;
  const std::jthread loader([&] {
    const Range range("wait");
    is_waiting.set_value();
    is_done.get_future().wait();
  });
  is_waiting.get_future().wait();
  for (int step = 0; step < 2; ++step) {
    const Range range("step");
    CHECK(cuMemFree(allocate(8 * MiB)));
    const CUdeviceptr own = allocate(MiB);
    std::thread([&] {
      CHECK(cuCtxSetCurrent(context));
      if (argument_is(0, "named")) nvtxRangePushA("step");
      CHECK(cuMemFree(allocate(64 * MiB)));
    }).join();
    CHECK(cuMemFree(own));
  }
  is_done.set_value();
}
