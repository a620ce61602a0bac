// Memory that other libraries allocate, in sight of the hooks or not, and other users of CUPTI.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>

#include "cupti_client.h"
#include "gpu.h"

namespace {

struct Plugin {
  Plugin(const char* path, int flags) : library(open_library(path, flags)) {}
  void* library;
  CUdeviceptr (*allocate)(size_t) = find<CUdeviceptr(size_t)>(library, "plugin_allocate");
  int (*free)(CUdeviceptr) = find<int(CUdeviceptr)>(library, "plugin_free");
};

}  // namespace

SCENARIO(plugin_leaks) {
  use_device(0);
  Plugin(argument(0), RTLD_LOCAL).allocate(MiB);
}

SCENARIO(plugin_leaks_and_is_unloaded) {
  use_device(0);
  const Plugin plugin(argument(0), RTLD_LOCAL);
  plugin.allocate(MiB);
  CHECK(dlclose(plugin.library));
}

SCENARIO(plugin_is_opened_and_closed) {
  alarm(30);
  use_device(0);
  CHECK(dlclose(open_library(argument(0), RTLD_LOCAL)));
}

SCENARIO(plugin_calls_plugin) {
  use_device(0);
  const Plugin caller(argument(0), RTLD_LOCAL);
  const Plugin called(argument(1), RTLD_LOCAL);
  find<CUdeviceptr(CUdeviceptr(*)(size_t), size_t)>(caller.library, "plugin_call")(called.allocate,
                                                                                   MiB);
}

static void rebuild_model(const Plugin& library) {
  library.allocate(8 * MiB);  // A plan that is never destroyed.
}

SCENARIO(library_handle_leaks) {
  use_device(0);
  const Plugin library(argument(0), RTLD_LOCAL);
  allocate(MiB);
  for (int i = 0; i < 3; ++i) rebuild_model(library);
}

SCENARIO(deepbind_plugin) {
  use_device(0);
  const Plugin plugin(argument(0), RTLD_DEEPBIND);
  allocate(MiB);
  const Range range("plugin");
  const CUdeviceptr scratch = plugin.allocate(8 * MiB);
  plugin.allocate(2 * MiB);
  CHECK(plugin.free(scratch));
}

SCENARIO(deepbind_plugin_shares_blocks) {
  use_device(0);
  const Plugin plugin(argument(0), RTLD_DEEPBIND);
  CHECK(plugin.free(allocate(4 * MiB)));
  CHECK(cuMemFree(plugin.allocate(2 * MiB)));
  allocate(MiB);
}

SCENARIO(deepbind_plugin_is_closed) {
  use_device(0);
  const Plugin plugin(argument(0), RTLD_DEEPBIND);
  plugin.allocate(2 * MiB);
  CHECK(dlclose(plugin.library));
}

SCENARIO(only_a_deepbind_plugin) {
  // Looks every function up as such a plug-in would, so no hook ever fires.
  using Dlsym = void*(void*, const char*);
  void* driver = open_library("libcuda.so.1", RTLD_LOCAL);
  auto* const real_dlsym = reinterpret_cast<Dlsym*>(dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.34"));
  CUcontext context = nullptr;
  CHECK(reinterpret_cast<decltype(&cuInit)>(real_dlsym(driver, "cuInit"))(0));
  CHECK(reinterpret_cast<decltype(&cuDevicePrimaryCtxRetain)>(
      real_dlsym(driver, "cuDevicePrimaryCtxRetain"))(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  Plugin(argument(0), RTLD_DEEPBIND).allocate(2 * MiB);
}

static void profile_one_allocation() {
  allocate(2 * MiB);
  const auto is_ours = [](const MemoryRecord& record) { return record.size_bytes == 2 * MiB; };
  note("host_saw_its_record", std::ranges::any_of(take_cupti_records(), is_ours));
}

SCENARIO(host_loads_cupti_first) {
  load_cupti();
  use_device(0);
  allocate(MiB);
}

SCENARIO(host_subscribes_first) {
  start_cupti();
  use_device(0);
  allocate(MiB);
  profile_one_allocation();
}

SCENARIO(host_subscribes_later) {
  use_device(0);
  allocate(MiB);
  start_cupti();
  profile_one_allocation();
}

SCENARIO(plugins_with_runtimes) {
  const auto leak_in = [](const char* path, size_t size_bytes) {
    return find<int(size_t)>(open_library(path, RTLD_LOCAL), "plugin_leak")(size_bytes);
  };
  note("first_version", leak_in(argument(0), MiB));
  note("second_version", leak_in(argument(1), 2 * MiB));
}
