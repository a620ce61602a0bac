// Reaches the driver as NVIDIA's runtime does: one dlsym, and cuGetProcAddress for the rest.
#include "runtime/driver_api.h"

#include <dlfcn.h>

namespace cudart {
namespace {

const Driver* load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  void* resolver = library == nullptr ? nullptr : dlsym(library, "cuGetProcAddress_v2");
  if (resolver == nullptr) return nullptr;
  const auto look_up = [&](const char* name, int version, cuuint64_t flags = 0) {
    void* address = nullptr;
    reinterpret_cast<PFN_cuGetProcAddress_v12000>(resolver)(name, &address, version, flags,
                                                            nullptr);
    return address;
  };
  look_up("", 0);
  look_up("cuGetProcAddress", 11030);
  resolver = look_up("cuGetProcAddress", 12000);
  if (resolver == nullptr) return nullptr;

  static Driver driver;
#define SIM_PLAIN(name, version) driver.name.usual = look_up(#name, version);
#define SIM_TWINS(name, version)                                     \
  SIM_PLAIN(name, version)                                           \
  driver.name.twin = look_up(#name, version < 7000 ? 7000 : version, \
                             CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  SIM_DRIVER_FUNCTIONS(SIM_PLAIN, SIM_TWINS)
  return &driver;
}

}  // namespace

const Driver* loaded_driver() {
  static const Driver* const driver = load();
  return driver;
}

}  // namespace cudart
