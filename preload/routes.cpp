// The dlsym and dlclose hooks, and the substitution that cuGetProcAddress's hooks share with them.
#include "preload/routes.h"

#include <dlfcn.h>

#include "preload/bypass.h"
#include "preload/driver.h"
#include "preload/loader.h"
#include "preload/start_up.h"

namespace gpumemtrace::preload {
namespace {

#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))

// Sanitizers call dlsym before their interceptors work, so not even strcmp may be called here.
UNINSTRUMENTED int find_hook(const char* name) {
  static constexpr const char* names[] = {
#define HOOK(name, body) #name,
#include "preload/hook_table.inc"
#undef HOOK
  };
  if (name == nullptr || name[0] != 'c' || name[1] != 'u') return -1;
  for (int at = 0; at < static_cast<int>(api_count); ++at) {
    int letter = 2;
    while (name[letter] != '\0' && name[letter] == names[at][letter]) ++letter;
    if (name[letter] == names[at][letter]) return at;
  }
  return -1;
}

bool moves_memory(Api api) {
  const std::string_view name = base_name(api);
  const bool is_bookkeeping = name.find("Pool") != name.npos && name.find("Async") == name.npos;
  return name == "cuGetProcAddress" || name.starts_with("cuArray") ||
         name.starts_with("cuMipmapped") ||
         (name.starts_with("cuMem") && !is_bookkeeping && name != "cuMemGetInfo");
}

// The driver looks itself up under WSL, and CUPTI's allocations are not the program's.
bool must_get_the_real_one(uintptr_t return_address) {
  const auto module = module_at(return_address);
  const std::string_view name = module ? ledger::file_name(module->path) : "";
  return name.starts_with("libcuda.so") || name.starts_with("libcupti");
}

// Whether the caller would have found a definition without ours.
bool has_real_definition(const char* name, uintptr_t return_address) {
  if (next_symbol(name) != nullptr) return true;
  const auto module = module_at(return_address);
  void* handle = open_if_loaded(module ? module->path : "");
  if (handle == nullptr) return false;
  void* found = real_dlsym(handle, name);
  real_dlclose(handle);
  return found != nullptr && !is_own_code(found);
}

// Repeats the look-up from after our own exports, where it fails and sets dlerror().
void* look_up_nothing(void*, const char* name) { return next_symbol(name); }

void* look_up_in_program(void* handle, const char* name) {
  void* answer = real_dlsym(handle, name);
  return is_own_code(answer) && next_symbol(name) == nullptr ? nullptr : answer;
}

void* look_up_in_driver(void* handle, const char* name) {
  void* answer = look_up_in_program(handle, name);
  if (answer == nullptr) return nullptr;
  const Scoped keeps_errno(errno, errno);
  return substitute(name, answer);
}

DlsymFunction route_hooked_name(void* handle, Api api, uintptr_t return_address) {
  const Scoped keeps_errno(errno, errno);
  const char* name = api_names[index(api)].data();
  if (handle == RTLD_DEFAULT || handle == RTLD_NEXT) {
    if (has_real_definition(name, return_address)) return real_dlsym_function();
    void* first = first_symbol(name);
    return handle == RTLD_DEFAULT && !is_own_code(first) ? real_dlsym_function() : look_up_nothing;
  }
  if (this_thread.busy || must_get_the_real_one(return_address)) return real_dlsym_function();
  // A look-up of cuptiFinalize is no call to it yet, so it weighs like one of cuptiSubscribe.
  if (library_of(api) == Library::cupti)
    yield_cupti(api == Api::cuptiFinalize ? Api::cuptiSubscribe : api);
  return library_of(api) == Library::driver ? look_up_in_driver : look_up_in_program;
}

}  // namespace

void* substitute(std::string_view asked_name, void* answer) {
  const Driver* driver = Driver::get();
  if (driver == nullptr || answer == nullptr || is_own_code(answer)) return answer;
  // The address decides the ABI. The name only keeps apart functions that share an address.
  std::optional<Api> named;
  std::optional<Api> found;
  for (size_t at = 0; at < api_count; ++at) {
    const auto api = static_cast<Api>(at);
    if (!api_names[at].starts_with(asked_name)) continue;
    const bool is_named = api_names[at] == asked_name || base_name(api) == asked_name;
    if (is_named) named = api;
    if (driver->exported(api) != answer) continue;
    if (!found || is_named) found = api;
    if (api_names[at] == asked_name && asked_name != base_name(api)) break;
  }
  if (found)
    return wrapper_of(*found, driver->next(*found) == answer ? Route::exported : Route::looked_up);
  // A driver that binds its own names through the loader may answer with the program's stub for us.
  const auto leads_to_us = [&](std::string_view name) {
    return name.starts_with(asked_name) && first_symbol(name.data()) == answer;
  };
  if (named && moves_memory(*named) &&
      std::none_of(api_names.begin(), api_names.end(), leads_to_us))
    note_unknown_function(*named);
  return answer;
}

// Chooses the function that the dlsym hook jumps to, with the caller's arguments and return
// address.
extern "C" __attribute__((used)) UNINSTRUMENTED DlsymFunction
gpumemtrace_route_dlsym(void* handle, const char* name, uintptr_t return_address) {
  const int hook = find_hook(name);
  if (hook < 0) return real_dlsym_function();
  try {
    return route_hooked_name(handle, static_cast<Api>(hook), return_address);
  } catch (const std::exception&) {
    return real_dlsym_function();
  }
}

}  // namespace gpumemtrace::preload

// Addresses mean something else once a library is gone, so cached stacks and rules must go too.
extern "C" __attribute__((visibility("default"))) int dlclose(void* handle) noexcept {
  using namespace gpumemtrace::preload;
  const Session* existing = Session::existing();
  if (existing == nullptr || !existing->uses_cuda() || this_thread.busy)
    return real_dlclose(handle);
  with_session(check_for_bypass);
  const uint64_t unloads_before = unload_count();
  begin_unload();
  const int status = real_dlclose(handle);
  end_unload(unload_count() != unloads_before);
  return status;
}
