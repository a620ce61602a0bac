// Finds running processes' state files, through /proc alone: they are never paused or signalled.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/report.h"

namespace gpumemtrace::cli {

// A process is dying from the moment that a fatal signal is sent until its parent has reaped it.
enum class Liveness : uint8_t { running, dying, gone };
Liveness liveness_of(int64_t pid);

// The traced processes that this user may read.
std::vector<int> traced_processes();

// Empty if the process has ended or is not recording.
std::optional<report::Report> try_snapshot(int pid);

// Throws Error, with the likely reason, where that would be empty.
report::Report snapshot(int pid);

}  // namespace gpumemtrace::cli
