// The figures by which a process is judged, whether against a budget or against another build.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "report/report.h"

namespace gpumemtrace::report {

// Growth in bytes per call, summed over the sites of each region. Unplaced blocks are summed apart,
// since the memory that they lie in may be growing too.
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
class Figures {
 public:
  std::map<std::string, uint64_t> whole;
  std::map<std::string, uint64_t> region_peaks;

  void raise_to(const Report& report);

  // Leaves both with only what both have measured. A report from before there were bytes in use has
  // the peaks of its regions' tensors in their place.
  static void make_comparable(Figures& before, Figures& after);

 private:
  std::map<std::string, uint64_t> region_tensor_peaks_;
  bool is_inferred_ = false;
};
inline constexpr const char* in_use_figure = "peak in use";
inline constexpr const char* leaked_figure = "leaked";
inline constexpr const char* handles_figure = "live handles";

}  // namespace gpumemtrace::report
