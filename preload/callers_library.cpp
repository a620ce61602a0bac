// Works out which runtime, or which CUPTI, a call was meant for.
#include <dlfcn.h>

#include <atomic>

#include "ledger/hash.h"
#include "ledger/owner.h"
#include "preload/driver.h"
#include "preload/loader.h"
#include "preload/unwinder.h"

namespace gpumemtrace::preload {
namespace {

// Libraries are pinned and entries never change, so both are read without a lock.
struct Known {
  void* handle;
  Library library;
  CallersLibrary functions;
  const Known* next;
};
constinit std::atomic<const Known*> known_libraries;

struct CallerRoute {
  uintptr_t start;
  uintptr_t end;
  uint64_t generation;
  const Known* to;
  const CallerRoute* next;
};
constinit std::atomic<const CallerRoute*> routes;

template <class Node>
const Node* prepend(std::atomic<const Node*>& list, Node* node) {
  node->next = list.load();
  while (!list.compare_exchange_weak(node->next, node)) {
  }
  return node;
}

std::string_view prefix_of(Library library) {
  return library == Library::runtime ? "libcudart" : "libcupti";
}

// Another preload comes before the library itself. Another copy of the library does not.
void* resolve(void* handle, Library library, const char* name) {
  void* own = handle == RTLD_NEXT ? nullptr : real_dlsym(handle, name);
  void* next = next_symbol(name);
  if (own == nullptr || is_own_code(own)) return next;
  const auto module = next ? module_at(reinterpret_cast<uintptr_t>(next)) : std::nullopt;
  return module && !ledger::file_name(module->path).starts_with(prefix_of(library)) ? next : own;
}

void* open_library(Library library, const std::optional<Module>& caller) {
  if (void* handle = open_if_loaded(caller ? caller->needed(prefix_of(library)) : ""))
    return handle;
  // The caller may have reached us by a tail call, or through a pointer.
  if (const auto any = module_named(prefix_of(library))) return open_if_loaded(any->path);
  const char* probe = library == Library::runtime ? "cudaMalloc" : "cuptiSubscribe";
  if (next_symbol(probe) != nullptr) return RTLD_NEXT;
  void* dependencies = open_if_loaded(caller ? caller->path : "");
  return dependencies != nullptr && real_dlsym(dependencies, probe) != nullptr ? dependencies
                                                                               : nullptr;
}

const Known* load(void* handle, Library library) {
  for (const Known* known = known_libraries; known != nullptr; known = known->next) {
    if (known->handle == handle && known->library == library) return known;
  }
  auto* known = new Known{handle, library};
  for (size_t at = 0; at < api_count; ++at) {
    if (library_of(static_cast<Api>(at)) != library) continue;
    known->functions.functions[at] = resolve(handle, library, api_names[at].data());
  }
  known->functions.get_device =
      reinterpret_cast<decltype(&cudaGetDevice)>(real_dlsym(handle, "cudaGetDevice"));
  return prepend(known_libraries, known);
}

}  // namespace

const CallersLibrary* CallersLibrary::find(Library library, uintptr_t return_address) {
  const uint64_t generation = code_generation();
  // Newest first, so the routes from before the latest unload are never reached.
  for (const CallerRoute* route = routes.load(std::memory_order_acquire);
       route != nullptr && route->generation >= generation; route = route->next) {
    if (return_address >= route->start && return_address < route->end &&
        route->to->library == library) {
      return &route->to->functions;
    }
  }
  const DlerrorKeeper keeper;
  const auto caller = module_at(return_address);
  void* handle = open_library(library, caller);
  if (handle == nullptr) return nullptr;
  const Known* known = load(handle, library);
  if (generation != 0) {
    prepend(routes, new CallerRoute{caller ? caller->start : return_address,
                                    caller ? caller->end : return_address + 1, generation, known});
  }
  return &known->functions;
}

}  // namespace gpumemtrace::preload
