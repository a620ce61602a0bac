// Reads the figures off a report.
#include "report/query/figures.h"

#include <algorithm>

#include "base/sizes.h"
#include "base/text.h"
#include "report/query/describe.h"
#include "report/query/in_use.h"

namespace gpumemtrace::report {

std::vector<RegionGrowth> growth_by_region(const Report& report) {
  std::vector<RegionGrowth> regions;
  std::map<std::pair<std::string, bool>, size_t> places;
  for (const Growth& growth : report.growth) {
    if (growth.bytes_per_call == 0) continue;
    const std::string label = region_label(growth.domain, growth.region);
    // An earlier release did not name the allocator, nor find all of its segments.
    const bool is_apart = growth.unplaced || (is_block(growth.kind) && growth.allocator.empty());
    const auto [place, is_new] = places.try_emplace({label, is_apart}, regions.size());
    if (is_new) regions.push_back({label});
    add_to(regions[place->second].bytes_per_call, growth.bytes_per_call);
    regions[place->second].sites.push_back(&growth);
  }
  return regions;
}

bool is_programs_own(const HandleSite& site) {
  return site.kind != Kind::context || site.api.starts_with("cuCtxCreate") ||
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
  for (const Device& device : report.devices) {
    if (device.in_use) raise(whole[in_use_figure], device.peak_in_use_bytes);
    is_inferred_ = is_inferred_ || (device.in_use && device.in_use->inferred);
  }
  for_each_region_peak(report, [&](const auto& domain, const auto& path, int, uint64_t peak_bytes) {
    raise(region_peaks[without_numbers(region_label(domain, path))], peak_bytes);
  });
  for (const Region& region : report.regions) {
    for (const RegionDevice& device : region.devices) {
      if (!device.framework) continue;
      raise(region_tensor_peaks_[without_numbers(region_label(region.domain, region.path))],
            device.framework->peak_bytes);
    }
  }
}

void Figures::make_comparable(Figures& before, Figures& after) {
  const bool is_inferred = before.is_inferred_ || after.is_inferred_;
  if (is_inferred || !before.whole.contains(in_use_figure) ||
      !after.whole.contains(in_use_figure)) {
    before.whole.erase(in_use_figure);
    after.whole.erase(in_use_figure);
  }
  for (Figures* figures : {&before, &after}) {
    for (const auto& [name, peak_bytes] : figures->region_tensor_peaks_) {
      if (is_inferred) figures->region_peaks[name] = peak_bytes;
    }
  }
}

}  // namespace gpumemtrace::report
