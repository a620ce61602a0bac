// Finds the driver and resolves everything in it at once, so that later calls need no loader.
#include "preload/driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "preload/loader.h"

namespace gpumemtrace::preload {
namespace {

void* open_driver() {
  if (void* handle = open_if_loaded("libcuda.so.1")) return handle;
  if (const auto module = module_named("libcuda.so")) return open_if_loaded(module->path);
  return next_symbol("cuInit") != nullptr ? RTLD_NEXT : nullptr;
}

}  // namespace

const Driver* Driver::load() {
  const DlerrorKeeper keeper;
  void* handle = open_driver();
  if (handle == nullptr) return nullptr;
  const auto* found = new Driver(handle);
  const Driver* driver = nullptr;
  if (loaded_.compare_exchange_strong(driver, found)) return found;
  delete found;
  return driver;
}

Driver::Driver(void* handle) : handle_(handle) {
  for (size_t at = 0; at < api_count; ++at) {
    if (library_of(static_cast<Api>(at)) != Library::driver) continue;
    exported_[at] = find(api_names[at].data());
    void* next = next_symbol(api_names[at].data());
    next_[at] = next != nullptr ? next : exported_[at];
  }
}

void* Driver::find(const char* name) const {
  void* found = real_dlsym(handle_, name);
  return is_own_code(found) ? nullptr : found;
}

std::string Driver::device_name(int device) const {
  std::array<char, 256> name{};
  return ask(cuDeviceGetName, name.data(), static_cast<int>(name.size() - 1), device) ? name.data()
                                                                                      : "";
}

std::string Driver::device_uuid(int device) const {
  CUuuid uuid{};
  if (!ask(cuDeviceGetUuid_v2, &uuid, device) && !ask(cuDeviceGetUuid, &uuid, device)) return {};
  std::string text = "GPU";
  for (size_t at = 0; at < sizeof uuid.bytes; ++at) {
    const bool starts_group = at == 0 || (at >= 4 && at <= 10 && at % 2 == 0);
    text += fmt::format("{}{:02x}", starts_group ? "-" : "", static_cast<uint8_t>(uuid.bytes[at]));
  }
  return text;
}

std::optional<uint64_t> Driver::capture_id(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  const bool known =
      ask(cuStreamGetCaptureInfo_v2, stream, &status, &id, nullptr, nullptr, nullptr) ||
      ask(cuStreamGetCaptureInfo, stream, &status, &id);
  return known && status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? std::optional<uint64_t>(id)
                                                            : std::nullopt;
}

}  // namespace gpumemtrace::preload
