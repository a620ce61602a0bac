// Reads the figures off a report.
#include "report/query/figures.h"

#include <algorithm>
#include <map>

#include "base/sizes.h"
#include "report/query/describe.h"
#include "report/query/growth.h"

namespace gpumemtrace::report {

std::vector<RegionGrowth> growth_by_region(const Report& report) {
  std::vector<RegionGrowth> regions;
  std::map<std::pair<std::string, bool>, size_t> places;
  for (const Growth& growth : report.growth) {
    if (own_bytes_per_call(growth) == 0) continue;
    const std::string label = region_label(growth.domain, growth.region);
    // An earlier release did not name the allocator, nor find all of its segments.
    const bool is_apart = growth.unplaced || (is_block(growth.kind) && growth.allocator.empty());
    const bool spans_regions = growth.call == GrowthCall::step ||
                               growth.call == GrowthCall::forward_pass ||
                               growth.call == GrowthCall::range;
    const auto [place, is_new] = places.try_emplace(
        {spans_regions ? name_of_call(growth) : "call of " + label, is_apart}, regions.size());
    if (is_new) regions.push_back({label});
    if (regions[place->second].label != label) regions[place->second].label = growth.call_range;
    add_to(regions[place->second].bytes_per_call, growth.bytes_per_call);
    if (growth.api != ledger::overflow_site_name)
      add_to(regions[place->second].sure_bytes_per_call, growth.bytes_per_call);
    regions[place->second].sites.push_back(&growth);
  }
  return regions;
}

std::vector<const Growth*> handles_that_grow(const Report& report) {
  std::vector<const Growth*> sites;
  for (const Growth& growth : report.growth) {
    if (growth.handles_per_call > 0 && is_programs_own(growth)) sites.push_back(&growth);
  }
  return sites;
}

bool is_programs_own(const Origin& handle) {
  const std::string& api = handle.api;
  if (handle.kind == Kind::context)
    return api.starts_with("cuCtxCreate") || api.starts_with("cuGreenCtx");
  const bool is_programs = handle.owner.empty() || handle.owner == name_of(Owner::program) ||
                           handle.owner == name_of(Owner::framework);
  if (handle.kind == Kind::texture || handle.kind == Kind::surface) return is_programs;
  if (handle.kind != Kind::module) return true;
  // A module that the runtime loads has the name of the runtime's call that needed it.
  return (!api.starts_with("cuda") || api.starts_with("cudaLibraryLoad")) && is_programs;
}

uint64_t live_handles(const Report& report) {
  uint64_t total = 0;
  for (const Handles& handles : report.handles) {
    uint64_t live = handles.live;
    for (const HandleSite& site : handles.sites) {
      if (!is_programs_own(site) || !site.suppressed_by.empty())
        live = minus_or_zero(live, site.live);
    }
    add_to(total, live);
  }
  return total;
}

std::vector<Holding> unreturned_blocks(const Report& report) {
  std::vector<Holding> blocks;
  for (const Site& site : report.sites) {
    if (report.process.ended == Ending::exit && site.kind == Kind::custom && site.live_bytes > 0 &&
        !site.carved)
      blocks.push_back({site, site.live_bytes, site.live_count});
  }
  return blocks;
}

bool is_bad_free(const Failure& failure) {
  if (failure.operation != Operation::free) return false;
  // These codes mean an invalid value, pointer or handle, and memory that is not registered. Any
  // other error of a free is that of earlier work, or says that CUDA has shut down.
  return failure.block ||
         std::ranges::any_of(std::array{"(1)", "(17)", "(400)", "(713)"},
                             [&](auto code) { return failure.error.ends_with(code); });
}

uint64_t amount_of(const Report& report, Fault fault) {
  const auto live_bytes_of = [&](Kind kind) {
    uint64_t bytes = 0;
    for (const Site& site : report.sites) add_to(bytes, site.kind == kind ? site.live_bytes : 0);
    return bytes;
  };
  switch (fault) {
    case Fault::oom: return std::ranges::count_if(report.failures, is_shortage);
    case Fault::bad_free: return std::ranges::count_if(report.failures, is_bad_free);
    case Fault::idle_context: return report.idle_contexts.size();
    // A merged report keeps only a few sites of each process.
    case Fault::registered:
      return std::max(report.registered.live_bytes, live_bytes_of(Kind::registered));
    default: return live_bytes_of(Kind::custom);
  }
}

}  // namespace gpumemtrace::report
