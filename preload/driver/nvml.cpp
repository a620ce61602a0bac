// The few calls into NVML, whose header is not among those that the build needs.
#include "preload/driver/nvml.h"

#include <dlfcn.h>

#include "base/descriptor.h"
#include "preload/host/loader.h"
#include "preload/host/thread_state.h"

namespace gpumemtrace::preload {
namespace {

// NVML_INIT_FLAG_NO_ATTACH, without which NVML starts every GPU of the machine at once.
constexpr unsigned attach_no_device = 2;

// nvmlMemory_t.
struct Memory {
  uint64_t total_bytes;
  uint64_t free_bytes;
  uint64_t used_bytes;
};

template <class... Arguments>
bool succeeds(void* library, const char* name, Arguments... arguments) {
  const CancellationOff uncancellable;
  const DlerrorKeeper keeper;
  auto* function = reinterpret_cast<int (*)(Arguments...)>(real_dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

}  // namespace

NvmlGauge::NvmlGauge(const std::string& uuid) {
  if (uuid.empty()) return;
  const CancellationOff uncancellable;
  const DlerrorKeeper keeper;
  void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) return;
  const auto finds_device = [&](bool started) {
    if (!started) return false;
    if (succeeds(library, "nvmlDeviceGetHandleByUUID", uuid.c_str(), &device_)) return true;
    succeeds(library, "nvmlShutdown");
    return false;
  };
  if (finds_device(succeeds(library, "nvmlInitWithFlags", attach_no_device)) ||
      finds_device(succeeds(library, "nvmlInit_v2"))) {
    library_ = library;
    first_used_bytes_ = used_bytes();
  }
}

NvmlGauge::~NvmlGauge() {
  if (library_ != nullptr) as_profiler([&] { succeeds(library_, "nvmlShutdown"); });
}

std::optional<uint64_t> NvmlGauge::used_bytes() const {
  Memory memory{};
  if (!succeeds(library_, "nvmlDeviceGetMemoryInfo", device_, &memory)) return {};
  return memory.used_bytes;
}

uint64_t NvmlGauge::rise_bytes() const {
  if (!first_used_bytes_) return 0;
  return std::max(used_bytes().value_or(0), *first_used_bytes_) - *first_used_bytes_;
}

}  // namespace gpumemtrace::preload
