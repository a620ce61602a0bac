// Applies one rise or fall of a site to its account, its regions and its timeline. These functions
// work on the writer's tables and on a reader's copy of them alike.
#pragma once

#include "ledger/state/timeline.h"

namespace gpumemtrace::ledger {

[[gnu::always_inline]] inline void for_each_use(auto& tables, const Share& share, auto&& visit) {
  for (uint32_t leaf = share.first_leaf; leaf < share.first_leaf + share.leaf_count; ++leaf) {
    for (UseId at = tables.leaves[leaf]; at != UseId::none; at = tables.uses[at].parent)
      visit(tables.uses[at]);
  }
}

// Brings `at_peak_bytes` and `at_peak_count` up to date.
inline void save_at_peak(Share& share, const AccountRow& account) {
  if (share.at_peak_serial == account.peak_serial) return;
  share.at_peak_bytes = share.live_bytes;
  share.at_peak_count = share.live_count;
  share.at_peak_serial = account.peak_serial;
}

[[gnu::always_inline]] inline AccountRow& prepare_change(auto& tables, Share& share,
                                                         uint64_t time_ns) {
  AccountRow& account = tables.accounts[share.account];
  save_at_peak(share, account);
  advance_timeline(tables, account, time_ns);
  return account;
}

[[gnu::always_inline]] inline AccountRow& raise_share(auto& tables, Share& share, SiteId site,
                                                      uint64_t size_bytes, uint64_t time_ns,
                                                      bool sets_peaks) {
  AccountRow& account = prepare_change(tables, share, time_ns);
  share.live_bytes += size_bytes;
  ++share.live_count;
  account.live_bytes += size_bytes;
  tables.layers[share.layer].live_bytes += size_bytes;
  for_each_use(tables, share, [&](UseRow& use) {
    use.live_bytes += size_bytes;
    if (sets_peaks) use.peak_bytes = std::max(use.peak_bytes, use.live_bytes);
  });
  if (!sets_peaks) return account;
  if (account.live_bytes > account.peak_bytes) {
    account.peak_bytes = account.live_bytes;
    account.peak_ns = time_ns;
    account.peak_site = site;
    ++account.peak_serial;
  }
  if (account.first_bucket != 0) raise_bucket(tables, account);
  return account;
}

[[gnu::always_inline]] inline void lower_share(auto& tables, Share& share, uint64_t size_bytes,
                                               uint64_t time_ns) {
  AccountRow& account = prepare_change(tables, share, time_ns);
  share.live_bytes -= size_bytes;
  --share.live_count;
  account.live_bytes -= size_bytes;
  tables.layers[share.layer].live_bytes -= size_bytes;
  for_each_use(tables, share, [&](UseRow& use) { use.live_bytes -= size_bytes; });
}

// Adds one pending change to the bytes in use.
inline void settle_change(auto& tables, const ChangeRow& change) {
  Share& share = tables.sites[change.site].in_use;
  if (change.type == ChangeRow::Type::none || share.account == AccountId::none) return;
  if (change.type == ChangeRow::Type::rise) {
    raise_share(tables, share, change.site, change.size_bytes, change.time_ns, true);
    for_each_use(tables, share, [&](UseRow& use) { use.allocated_bytes += change.size_bytes; });
  } else if (share.live_count > 0 && share.live_bytes >= change.size_bytes) {
    // Only a kill in the middle of an event can have left the share without the block.
    lower_share(tables, share, change.size_bytes, change.time_ns);
  }
}

}  // namespace gpumemtrace::ledger
