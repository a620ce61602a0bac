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

// With the next caller, since many programs allocate through one helper: "get at a.cu:3 via load".
std::string describe_place_and_caller(const Origin& origin);

// "rank 3 (pid 71 on n1)"
std::string describe(const Process& process);

// "4.00 MiB", or "0.5 graph_exec"
std::string describe_rate(const Growth& growth);

// Puts # for the numbers of each name that the two paths do not share.
void fold_differing_numbers(RegionPath& path, const RegionPath& other);

// Joins entries that differ only in the numbers of their regions, largest first.
std::vector<Holding> join_numbered(const std::vector<Holding>& holdings);

// Whether the site's bytes are part of its device's live bytes, or else of its tensors'.
bool counts_in_peak(const Origin& origin, bool of_tensors);

// On any one device.
uint64_t highest_peak_bytes(const Report& report);

// Whether any memory was allocated at all.
bool traced_something(const Report& report);

}  // namespace gpumemtrace::report
