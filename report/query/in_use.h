// The bytes in use: the innermost blocks, plus the memory that no allocator carves up.
#pragma once

#include "report/report.h"

namespace gpumemtrace::report {

// Whether the site's blocks are part of its device's bytes in use.
inline bool counts_in_use(const Origin& origin) {
  return (is_device_memory(origin.kind) || is_block(origin.kind)) && !origin.carved &&
         !origin.unplaced;
}

inline const Peak& peak_in_use(const Device& device) {
  return device.in_use ? device.in_use->peak : device.peak;
}

// Calls visit(domain, path, ordinal, peak bytes in use) for each region on each device.
void for_each_region_peak(const Report& report, auto&& visit) {
  for (const Region& region : report.regions) {
    if (region.devices.empty()) visit(region.domain, region.path, 0, uint64_t{0});
    for (const RegionDevice& device : region.devices)
      visit(region.domain, region.path, device.ordinal, device.peak_in_use_bytes);
  }
  for (const BriefRegion& it : report.brief_regions)
    visit(it.name->domain, it.name->path, it.ordinal, it.peak_in_use_bytes);
}

// Fills in the in-use figures of host memory, and of each device that lists no allocator. They are
// its live figures, unless an earlier release wrote the report and the device has a framework.
void infer_in_use(Report& report);

}  // namespace gpumemtrace::report
