// Memory for the rest of a process whose own heap may be locked, or in the middle of a change.
#pragma once

namespace gpumemtrace::preload {

// From now on, this library takes its memory straight from the kernel, and frees nothing.
void switch_to_spare_heap();

}  // namespace gpumemtrace::preload
