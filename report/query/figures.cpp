// Reads the figures off a report.
#include "report/query/figures.h"

#include <algorithm>

#include "base/sizes.h"
#include "ledger/catalog.h"
#include "report/query/describe.h"

namespace gpumemtrace::report {

const RegionUsage& own_usage(const RegionDevice& device) {
  return device.framework ? *device.framework : device;
}

std::vector<RegionGrowth> growth_by_region(const Report& report) {
  std::vector<RegionGrowth> regions;
  std::map<std::pair<std::string, bool>, size_t> places;
  for (const Growth& growth : report.growth) {
    if (growth.bytes_per_call == 0) continue;
    const std::string label = region_label(growth.domain, growth.region);
    const auto [place, is_new] =
        places.try_emplace({label, growth.kind == "tensor"}, regions.size());
    if (is_new) regions.push_back({label});
    add_to(regions[place->second].bytes_per_call, growth.bytes_per_call);
    regions[place->second].sites.push_back(&growth);
  }
  return regions;
}

bool is_programs_own(const HandleSite& site) {
  return site.kind != "context" || site.api.starts_with("cuCtxCreate") ||
         site.api.starts_with("cuGreenCtx");
}

uint64_t live_handles(const Report& report) {
  uint64_t total = 0;
  for (const Handles& handles : report.handles) {
    uint64_t live = handles.live;
    for (const HandleSite& site : handles.sites) {
      if (!is_programs_own(site)) live -= std::min(live, site.live);
    }
    add_to(total, live);
  }
  return total;
}

void Figures::raise_to(const Report& report) {
  const auto raise = [](uint64_t& figure, uint64_t value) { figure = std::max(figure, value); };
  raise(whole[leaked_figure], report.totals.leaked_bytes);
  raise(whole["device peak"], highest_peak_bytes(report));
  raise(whole["pinned peak"], report.pinned.peak_bytes);
  raise(whole["managed peak"], report.managed.peak_bytes);
  raise(whole[handles_figure], live_handles(report));
  uint64_t& tensor_bytes = whole["tensor peak"];
  for (const Device& device : report.devices) {
    if (device.framework) raise(tensor_bytes, device.framework->peak_allocated_bytes);
  }
  uint64_t& growth_bytes = whole["growth per call"];
  for (const RegionGrowth& region : growth_by_region(report)) {
    raise(growth_bytes, region.bytes_per_call);
  }
  for (const Region& region : report.regions) {
    uint64_t& peak_bytes =
        region_peaks[ledger::without_numbers(region_label(region.domain, region.path))];
    for (const RegionDevice& device : region.devices) {
      raise(peak_bytes, own_usage(device).peak_bytes);
    }
  }
}

}  // namespace gpumemtrace::report
