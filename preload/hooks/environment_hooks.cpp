// Stands in front of the functions with which a program sets its environment variables.
#include <cstring>

#include "preload/allocators/kokkos.h"
#include "preload/host/own_library.h"

extern "C" __attribute__((visibility("default"))) int setenv(const char* name, const char* value,
                                                             int replace) noexcept {
  using namespace gpumemtrace::preload;
  if (name != nullptr) make_way_for_kokkos_tool(name);
  return next_setenv(name, value, replace);
}

extern "C" __attribute__((visibility("default"))) int putenv(char* string) noexcept {
  using namespace gpumemtrace::preload;
  make_way_for_kokkos_tool({string, std::strcspn(string, "=")});
  return next_putenv(string);
}
