// Short phrases about sites, shared by the summary and the gate.
#pragma once

#include <string>
#include <vector>

#include "report/report.h"

namespace gpumemtrace::report {

// "train/forward", or "[NCCL] all_reduce" outside the default domain.
std::string region_label(const std::string& domain, const RegionPath& path);

// "cudaMalloc on GPU 0 in train/forward, by cuBLAS"
std::string describe_call(const Origin& origin);

// "load at app.cu:12", or why there is no such frame.
std::string describe_place(const Origin& origin);

// Joins entries that differ only in the numbers of their regions, largest first.
std::vector<Holding> join_numbered(const std::vector<Holding>& holdings);

// Whether the site's bytes are part of its device's live bytes, or else of its tensors'.
bool counts_in_peak(const Origin& origin, bool of_tensors);

// Whether any memory was allocated at all.
bool traced_something(const Report& report);

}  // namespace gpumemtrace::report
