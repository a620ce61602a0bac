// The one summary with which `run` ends, for the processes that left theirs to it.
#pragma once

#include "run/manifest.h"

namespace gpumemtrace::cli {

void print_left_summaries(const std::vector<run::ManifestEntry>& entries);

}  // namespace gpumemtrace::cli
