// The figures by which a process is judged, whether against a budget or against another build.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "report/report.h"

namespace gpumemtrace::report {

// Of a device's tensors where it has a framework, since a cache's segments belong to no region.
const RegionUsage& own_usage(const RegionDevice& device);

// Growth in bytes per call, summed over the sites of each region. Tensors are summed apart from
// the segments that they lie in.
struct RegionGrowth {
  std::string label;  // Empty outside any region.
  uint64_t bytes_per_call = 0;
  std::vector<const Growth*> sites;
};
std::vector<RegionGrowth> growth_by_region(const Report& report);

// A primary context is the runtime's, and lives as long as the process.
bool is_programs_own(const HandleSite& site);
uint64_t live_handles(const Report& report);

// Named figures. Regions that differ only in their numbers have one, the highest.
struct Figures {
  std::map<std::string, uint64_t> whole;
  std::map<std::string, uint64_t> region_peaks;

  void raise_to(const Report& report);
};
inline constexpr const char* leaked_figure = "leaked";
inline constexpr const char* handles_figure = "live handles";

}  // namespace gpumemtrace::report
