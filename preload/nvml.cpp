// Opens NVML for one question and shuts it again, so that it keeps no descriptor in the host.
#include "preload/nvml.h"

#include <dlfcn.h>

#include "ledger/descriptor.h"
#include "preload/loader.h"

namespace gpumemtrace::preload {
namespace {

// nvmlMemory_t. NVML's header is not among those that the build needs.
struct Memory {
  uint64_t total_bytes;
  uint64_t free_bytes;
  uint64_t used_bytes;
};

template <class... Arguments>
bool succeeds(void* library, const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<int (*)(Arguments...)>(real_dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

}  // namespace

std::optional<uint64_t> nvml_used_bytes(const std::string& uuid) {
  if (uuid.empty()) return {};
  const ledger::CancellationOff uncancellable;
  const DlerrorKeeper keeper;
  void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr || !succeeds(library, "nvmlInit_v2")) return {};
  void* device = nullptr;
  Memory memory{};
  const bool known = succeeds(library, "nvmlDeviceGetHandleByUUID", uuid.c_str(), &device) &&
                     succeeds(library, "nvmlDeviceGetMemoryInfo", device, &memory);
  succeeds(library, "nvmlShutdown");
  return known ? std::optional(memory.used_bytes) : std::nullopt;
}

}  // namespace gpumemtrace::preload
