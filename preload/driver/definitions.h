// Where a call to one of our exports would have gone without us.
#pragma once

#include <array>
#include <atomic>

#include "preload/driver/cuda_api.h"
#include "preload/host/symbol_search.h"

namespace gpumemtrace::preload {

// The definitions of one library's functions that one module would have been bound to. They may be
// NVIDIA's, another preload's, or stubs in the module itself that load the library on first use.
// A process may hold two runtimes, and either may be invisible from here.
struct Definitions {
  std::array<std::atomic<void*>, api_count> functions{};
  std::atomic<decltype(&cudaGetDevice)> get_device{};

  // For the module that holds `caller`. Only a module's first call searches for them.
  static const Definitions& of(Library library, uintptr_t caller);

  // The driver's own function, if the caller's module is known to be bound to it. Else null.
  static void* bound_to_driver(Api api, uintptr_t caller) noexcept;

  // For a function that of() did not have. The result is null if nothing defines it.
  static SymbolSearch::Guess look_again(Api api, uintptr_t caller);

  // Whether the caller's dlsym(RTLD_DEFAULT) would have found the function without us.
  static bool is_in_scope(Api api, uintptr_t caller);

  static bool any();
  static void forget_unloaded();
};

}  // namespace gpumemtrace::preload
