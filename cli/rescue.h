// Finishes the work of a process that ran under `run` and never reached its exit handler.
#pragma once

#include "report/manifest.h"
#include "report/settings.h"

namespace gpumemtrace::cli {

// Writes the report and the summary from the state file, and points the entry at a file that holds
// the report. Throws report::Error if there is no state to read.
void rescue(report::ManifestEntry& entry, const report::Settings& settings);

}  // namespace gpumemtrace::cli
