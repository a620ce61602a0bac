// Loads the driver by hand, so that the command starts on a machine with none.
#include "cli/probe.h"

#include <dlfcn.h>
#include <link.h>

#include <array>

namespace gpumemtrace::cli {
namespace {

constexpr int not_found = 500;

template <class... Arguments>
int call(void* function, Arguments... arguments) {
  return function == nullptr ? not_found
                             : reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

}  // namespace

DriverFacts examine_driver(const std::string& library) {
  void* driver = dlopen(library.c_str(), RTLD_LAZY);
  link_map* loaded = nullptr;
  if (driver == nullptr || dlinfo(driver, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0)
    return {.error = dlerror()};
  DriverFacts facts{loaded->l_name};
  call(dlsym(driver, "cuDriverGetVersion"), &facts.version);
  const int status = call(dlsym(driver, "cuInit"), 0U);
  facts.error = "CUDA found no device (cuInit gave " + std::to_string(status) + ")";
  int count = 0;
  if (status == 0) call(dlsym(driver, "cuDeviceGetCount"), &count);
  for (int device = 0; device < count; ++device) {
    std::array<char, 256> name{};
    size_t total_bytes = 0;
    call(dlsym(driver, "cuDeviceGetName"), name.data(), static_cast<int>(name.size() - 1), device);
    call(dlsym(driver, "cuDeviceTotalMem_v2"), &total_bytes, device);
    facts.devices.push_back({name.data(), total_bytes});
  }
  return facts;
}

bool allocate_once() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr) return false;
  const auto find = [&](const char* name, int version) {
    void* function = nullptr;
    call(dlsym(driver, "cuGetProcAddress_v2"), name, &function, version, uint64_t{0},
         static_cast<int*>(nullptr));
    return function;
  };
  void* context = nullptr;
  uint64_t address = 0;
  return call(find("cuInit", 2000), 0U) == 0 &&
         call(find("cuDevicePrimaryCtxRetain", 7000), &context, 0) == 0 &&
         call(find("cuCtxSetCurrent", 4000), context) == 0 &&
         call(find("cuMemAlloc", 3020), &address, probe_bytes) == 0 &&
         call(find("cuMemFree", 3020), address) == 0;
}

}  // namespace gpumemtrace::cli
