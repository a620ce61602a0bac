// Names and joins sites.
#include "report/from_state/origins.h"

#include <algorithm>

#include "base/hash.h"
#include "report/query/user_code.h"

namespace gpumemtrace::report {
namespace {

void add_counters(ledger::SiteRow& sum, const ledger::SiteRow& site) {
  sum.live_bytes += site.live_bytes;
  sum.live_count += site.live_count;
  sum.allocations += site.allocations;
  sum.allocated_bytes += site.allocated_bytes;
  sum.reclaimed_bytes += site.reclaimed_bytes;
  sum.reclaimed_count += site.reclaimed_count;
  sum.at_peak_bytes += site.at_peak_bytes;
  sum.at_peak_count += site.at_peak_count;
  // The parts' peaks may have come at different times, so only what was held at once is known.
  sum.peak_bytes = std::max({sum.peak_bytes, site.peak_bytes, sum.live_bytes, sum.at_peak_bytes});
}

}  // namespace

Origins::Origins(const ledger::StateImage& image, const Symbols& symbols)
    : image_(image), symbols_(symbols), joined_index_(image.sites.size()) {
  ledger::Map<std::array<uint64_t, 4>, size_t> places;
  for (uint32_t id = 0; id < image.sites.size(); ++id) {
    ledger::SiteRow site = image.sites[id];
    if (site.at_peak_serial != image.accounts[site.account].peak_serial) {
      site.at_peak_bytes = site.live_bytes;
      site.at_peak_count = site.live_count;
    }
    const Origin& named = call(site);
    uint64_t hash = std::hash<std::string>()(named.api);
    for (const auto& frame : named.stack) {
      hash = ledger::mix(hash, reinterpret_cast<uintptr_t>(frame.get()));
    }
    const auto [place, is_new] = places.try_emplace(
        {hash, ledger::pack(site.region, site.name), ledger::pack(site.device, site.kind),
         ledger::pack(ledger::index(site.source) << 1 | site.cached, site.account)},
        joined_.size());
    joined_index_[id] = place->second;
    if (is_new) {
      joined_.push_back({ledger::SiteId{id}, site});
    } else {
      add_counters(joined_[place->second].sum, site);
    }
  }
}

const Origin& Origins::call(const ledger::SiteRow& site) const {
  const auto [slot, is_new] = calls_.try_emplace({site.stack, site.api});
  Origin& call = slot->second;
  if (!is_new) return call;
  call.api = image_.text(site.api);
  call.stack = symbols_.stack(site.stack);
  start_at_the_call(call);
  size_t native_frames = 0;
  std::erase_if(call.stack, [&](auto& frame) {
    return !frame->python && ++native_frames > image_.summary.stack_depth;
  });
  if (site.owner == ledger::Owner::program) call.owner = static_library_owner(call.stack);
  if (call.owner.empty()) call.owner = ledger::owner_names[static_cast<size_t>(site.owner)];
  return call;
}

Origin Origins::origin(ledger::SiteId id) const {
  const ledger::SiteRow& site = image_.sites[id];
  Origin origin = call(site);
  origin.kind = !site.cached ? name_of(site.kind) : is_segment(site) ? "segment" : "host_segment";
  if (site.cached) origin.owner = ledger::owner_names[static_cast<size_t>(site.owner)];
  if (site.device != ledger::no_device) origin.device = site.device;
  origin.domain = image_.text(image_.regions[site.region].domain);
  origin.region = path(site.region);
  origin.source = site.source == ledger::Source::hooks ? "hooks" : "cupti";
  origin.name = image_.text(site.name);
  origin.estimated = site.estimated != 0;
  return origin;
}

RegionPath Origins::path(ledger::RegionId region) const {
  RegionPath path;
  for (; region != ledger::RegionId::none; region = image_.regions[region].parent) {
    path.emplace_back(image_.text(image_.regions[region].name));
  }
  std::reverse(path.begin(), path.end());
  return path;
}

}  // namespace gpumemtrace::report
