// The exit report.
#pragma once

namespace gpumemtrace::preload {

// Writes the report and the summary. Returns the status to exit with.
int finish(int exit_status) noexcept;

}  // namespace gpumemtrace::preload
