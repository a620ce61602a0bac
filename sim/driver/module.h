// What the rest of the driver needs of modules and libraries.
#pragma once

#include "driver/context.h"

namespace sim {

/// Accepts a library's kernel too, and loads its library into the current context.
/// Returns the kernel's mangled name.
const std::string& check_function(CUfunction handle);

void reclaim_modules(const Context& context);

}  // namespace sim
