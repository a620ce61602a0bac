// The library's place in the process: loading, fork and exit.
#pragma once

namespace gpumemtrace::preload {

// False where an inherited injection variable alone has loaded us, and no hook can fire.
bool is_preloaded();

// Whether a path is this library, or a parent process's copy of it.
bool names_a_gpumemtrace(const char* path);

// A signal handler that calls exit() never returns to the code that it interrupted. Each of our
// exit handlers starts with this, since err() and its like do not pass through our hook on exit().
void leave_interrupted_code();

// Writes the report and the summary. Returns the status to exit with.
int finish(int exit_status) noexcept;

}  // namespace gpumemtrace::preload
