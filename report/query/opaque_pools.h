// An opaque pool is one whose blocks cannot be seen. It is known by the stacks of its segments.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "report/report.h"

namespace gpumemtrace::report {

struct OpaquePool {
  using Words = std::array<std::string_view, 4>;

  std::string_view name;   // Its name among a device's allocators.
  std::string_view title;  // Its name in a sentence.
  bool is_frameworks;      // Its segments are then never leaks.
  std::string_view advice;
  Words modules;    // How the file names of the libraries that ask for its segments start.
  Words functions;  // Where the pool is linked in, a function in the stack has one of these.
};

// Takes the functions in a stack and the paths of their libraries, innermost first. It may be null.
const OpaquePool* opaque_pool_in(const Stack& stack, std::span<const std::string_view> modules);

// The pool's title, also for a name that only a later release knows.
std::string title_of_pool(const std::string& name);

// "1.0 GiB in RMM's pool", for all the opaque pools of a process. It is empty if there are none.
// With `that_can_leak`, it leaves out the frameworks', whose blocks would not be leaks either.
std::string describe_opaque_bytes(const Report& report, bool that_can_leak = false);

}  // namespace gpumemtrace::report
