// The exit report.
#pragma once

namespace gpumemtrace::preload {

// Writes the report and the summary. Returns the status to exit with.
int finish(int exit_status) noexcept;

// The same for _exit(). Where no report can be made, the state file stays, as it does after a kill.
int finish_abruptly(int exit_status, bool was_forked) noexcept;

}  // namespace gpumemtrace::preload
