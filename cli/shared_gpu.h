// The verdict on a dry run whose processes shared a GPU, which no single summary can give.
#pragma once

#include "run/manifest.h"

namespace gpumemtrace::cli {

// It prints nothing if each process had its GPUs to itself.
void print_shared_gpu_verdict(const std::vector<run::ManifestEntry>& entries, int exit_status);

}  // namespace gpumemtrace::cli
