// Hands out lanes.
#include "ledger/lanes.h"

namespace gpumemtrace::ledger {

RegionId Lanes::take(RegionId shared, std::string_view name) {
  Family& family = families_[index(shared)];
  const size_t name_hash = std::hash<std::string_view>()(name);
  Lane* idle = nullptr;
  for (Lane& lane : family.lanes) {
    if (lane.name_hash == name_hash) return lane.region;
    if (idle == nullptr && held_bytes_[index(lane.region)] == 0 &&
        store_.regions[lane.region].open_calls == 0) {
      idle = &lane;
    }
  }
  const Bounds& bounds = store_.bounds;
  const bool has_room = family.lanes.size() < bounds.lanes &&
                        store_.regions.size() < bounds.regions &&
                        store_.sites.size() <= 2 * bounds.sites_before_folding;
  // A name that has been in the shared region may hold bytes there, so it must not get a lane.
  family.ran_out = family.ran_out || (idle == nullptr && !has_room);
  if (family.ran_out) return shared;
  if (idle == nullptr) {
    const RegionRow& like = store_.regions[shared];
    const RegionId id{store_.regions.append({.parent = like.parent,
                                             .domain = like.domain,
                                             .name = like.name,
                                             .family = like.family,
                                             .is_lane = 1})};
    held_bytes_.resize(store_.regions.size());
    idle = &family.lanes.emplace_back(Lane{id});
  }
  idle->name_hash = name_hash;
  return idle->region;
}

void Lanes::add_bytes(RegionId region, uint64_t change_bytes) {
  for (; region != RegionId::none; region = store_.regions[region].parent) {
    if (store_.regions[region].is_lane) held_bytes_[index(region)] += change_bytes;
  }
}

}  // namespace gpumemtrace::ledger
