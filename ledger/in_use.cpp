// The queue of changes is a ring in the state file, so that it survives a kill.
#include "ledger/in_use.h"

#include "base/prefetch.h"
#include "ledger/state/shares.h"

namespace gpumemtrace::ledger {

void InUse::start() {
  const Stage before = std::exchange(stage_, Stage::counting);
  if (before == Stage::counting) return;
  sites_.share_bytes_in_use();
  if (before == Stage::equal_to_live) return copy_live_figures();
  if (!remembered_.empty()) store_.changes.append(std::exchange(remembered_, {}));
}

void InUse::copy_live_figures() {
  settled_ns_ = store_.summary().latest_ns;
  Map<uint64_t, LayerId> live_layers;
  for (SiteRow& site : store_.sites.rows()) {
    if (site.in_use.account == AccountId::none) continue;
    site.in_use.live_bytes = site.live_bytes;
    site.in_use.live_count = site.live_count;
    site.in_use.at_peak_serial = site.at_peak_serial;
    site.in_use.at_peak_bytes = site.at_peak_bytes;
    site.in_use.at_peak_count = site.at_peak_count;
    live_layers[index(site.in_use.layer)] = site.layer;
  }
  for (const auto& [id, live_id] : live_layers) {
    LayerRow& layer = store_.layers[id];
    layer.live_bytes = store_.layers[live_id].live_bytes;
    std::copy_n(&store_.buckets[store_.layers[live_id].first_bucket], timeline_buckets,
                &store_.buckets[layer.first_bucket]);
  }
  for (AccountRow& account : store_.accounts.rows()) {
    if (account.kind != Kind::in_use || account.first_bucket == 0) continue;
    const AccountRow own = account;
    account = accounts_.find(Kind::device, own.device);
    std::copy_n(&store_.buckets[account.first_bucket], timeline_buckets,
                &store_.buckets[own.first_bucket]);
    account.kind = own.kind;
    account.first_bucket = own.first_bucket;
    account.first_layer = own.first_layer;
  }
  for (UseRow& use : store_.uses.rows()) {
    const AccountRow& account = store_.accounts[use.account];
    if (account.kind != Kind::in_use) continue;
    for (UseId at = store_.regions[use.region].first_use; at != UseId::none;) {
      const UseRow& live = store_.uses[std::exchange(at, store_.uses[at].next)];
      if (&store_.accounts[live.account] != &accounts_.find(Kind::device, account.device)) continue;
      use.allocated_bytes = live.allocated_bytes;
      use.live_bytes = live.live_bytes;
      use.peak_bytes = live.peak_bytes;
    }
  }
}

void InUse::mark_inexact(SiteId site) {
  const AccountId account = store_.sites[site].in_use.account;
  if (account != AccountId::none) store_.accounts[account].peak_inexact = 1;
}

void InUse::enqueue(const ChangeRow& change) {
  if (stage_ == Stage::remembering || store_.changes.has_room()) return remember(change);
  uint32_t& oldest = store_.summary().oldest_change;
  if (store_.changes[1 + oldest].site != SiteId::none) settle_oldest();
  store_.changes[1 + oldest] = change;
  oldest = (oldest + 1) % limits::pending_changes;
  fetch_early(&store_.changes[1 + (oldest + 4) % limits::pending_changes]);
}

[[gnu::noinline]] void InUse::remember(const ChangeRow& change) {
  if (stage_ == Stage::counting) {
    store_.changes.append(change);
  } else if (remembered_.size() < limits::pending_changes) {
    remembered_.push_back(change);
  } else {
    stage_ = Stage::equal_to_live;
    remembered_ = std::vector<ChangeRow>();
  }
}

// The rows of old changes have left the processor's cache, and a batch fetches them together. Each
// change leaves a blank row behind, which keeps its time so that sort() leaves it at the front.
[[gnu::noinline]] void InUse::settle_oldest() {
  constexpr uint32_t batch = 128;
  const uint32_t oldest = store_.summary().oldest_change;
  const auto row = [&](uint32_t at) -> ChangeRow& {
    return store_.changes[1 + (oldest + at) % limits::pending_changes];
  };
  for (uint32_t at = 0; at < batch; ++at) {
    const SiteRow& site = store_.sites[row(at).site];
    fetch_early(&site.in_use.live_bytes);
    fetch_early(&site.in_use.leaf_count);
  }
  for (uint32_t at = 0; at < batch; ++at) {
    const ChangeRow due = std::exchange(row(at), ChangeRow{row(at).time_ns});
    if (due.time_ns < settled_ns_) mark_inexact(due.site);
    settled_ns_ = std::max(settled_ns_, due.time_ns);
    settle_change(store_, due);
  }
}

ChangeRow* InUse::waiting_rise(SiteId site, uint64_t key) {
  const size_t count = store_.changes.size() - 1;
  for (size_t back = count; back-- > 0;) {
    ChangeRow& change = store_.changes[1 + (store_.summary().oldest_change + back) % count];
    if (change.key == key && change.site == site && change.type == ChangeRow::Type::rise)
      return &change;
  }
  return nullptr;
}

uint64_t InUse::strike(SiteId site, uint64_t key, uint64_t size_bytes, uint64_t time_ns) {
  if (!is_in_use(store_.sites[site])) return 0;
  if (ChangeRow* change = waiting_rise(site, key)) {
    change->type = ChangeRow::Type::none;
    return change->time_ns;
  }
  mark_inexact(site);
  enqueue({time_ns, key, size_bytes, site, ChangeRow::Type::fall});
  return 0;
}

uint64_t InUse::hand_over(SiteId from, SiteId to, uint64_t key, uint64_t size_bytes,
                          uint64_t time_ns) {
  if (!is_in_use(store_.sites[from])) return 0;
  if (ChangeRow* change = waiting_rise(from, key)) {
    change->site = to;
    return change->time_ns;
  }
  enqueue({time_ns, key, size_bytes, from, ChangeRow::Type::fall});
  enqueue({time_ns, key, size_bytes, to, ChangeRow::Type::rise});
  return 0;
}

void InUse::sort() {
  const std::span<ChangeRow> queue =
      stage_ == Stage::counting ? store_.changes.rows().subspan(1) : std::span(remembered_);
  std::rotate(queue.begin(), queue.begin() + std::exchange(store_.summary().oldest_change, 0),
              queue.end());
  std::ranges::stable_sort(queue, {}, &ChangeRow::time_ns);
}

}  // namespace gpumemtrace::ledger
