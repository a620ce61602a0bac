// Finishes the work of the processes that ran under `run` and never reached their exit handlers.
#pragma once

#include "run/manifest.h"
#include "run/settings.h"

namespace gpumemtrace::cli {

// Writes each one's report and summary from its state file. It waits a while for processes that
// are dying and, if `job_is_ending`, for all that still run. Returns the manifest's final entries.
std::vector<run::ManifestEntry> rescue_unfinished(run::Manifest& manifest,
                                                  const run::Settings& settings,
                                                  bool job_is_ending);

}  // namespace gpumemtrace::cli
