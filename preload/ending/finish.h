// Sees to it that each way of ending leaves a report.
#pragma once

#include "preload/session/session.h"

namespace gpumemtrace::preload {

// For exit(). Returns the status to exit with.
int finish(int exit_status) noexcept;

// The same for _exit().
int finish_abruptly(int exit_status, bool was_forked) noexcept;

// For a process that is certain to end at once, without its exit handlers. No other thread runs
// again, and the calling one gets no more signals. This is safe in a signal handler.
void report_death(Session& session) noexcept;

}  // namespace gpumemtrace::preload
