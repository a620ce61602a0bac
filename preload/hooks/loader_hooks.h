// The hooks on dlsym and dlclose.
#pragma once

namespace gpumemtrace::preload {

// Whether a look-up that starts at the first dlsym in the process reaches ours. It does not if a
// preload ahead of us has a dlsym of its own that goes straight to glibc's.
bool look_ups_reach_us();

}  // namespace gpumemtrace::preload
