// An account's live bytes over time, in a fixed number of buckets that keep every maximum. These
// functions work on the writer's tables and on a reader's copy of them alike.
#pragma once

#include <algorithm>

#include "ledger/state/layout.h"

namespace gpumemtrace::ledger {

inline constexpr uint32_t first_bucket_shift = 12;

void for_each_layer(auto& tables, const AccountRow& account, auto&& visit) {
  for (LayerId at = account.first_layer; at != LayerId::none; at = tables.layers[at].next)
    visit(tables.layers[at]);
}

void raise_bucket(auto& tables, const AccountRow& account) {
  uint64_t& peak_bytes = tables.buckets[account.first_bucket + account.current_bucket];
  if (account.live_bytes <= peak_bytes) return;
  peak_bytes = account.live_bytes;
  for_each_layer(tables, account, [&](const LayerRow& layer) {
    tables.buckets[layer.first_bucket + account.current_bucket] = layer.live_bytes;
  });
}

// Each pair of buckets becomes one, which keeps the layers of the higher of the two.
[[gnu::cold]] void widen_buckets(auto& tables, AccountRow& account) {
  const uint64_t* totals = &tables.buckets[account.first_bucket];
  const auto widen = [&](uint32_t first_bucket) {
    uint64_t* buckets = &tables.buckets[first_bucket];
    for (size_t at = 0; at < timeline_buckets; at += 2)
      buckets[at / 2] = buckets[totals[at + 1] > totals[at] ? at + 1 : at];
    std::fill(buckets + timeline_buckets / 2, buckets + timeline_buckets, 0);
  };
  for_each_layer(tables, account, [&](const LayerRow& layer) { widen(layer.first_bucket); });
  widen(account.first_bucket);
  account.current_bucket /= 2;
  ++account.bucket_shift;
}

// Carries the account's present level forward to `time_ns`.
inline void advance_timeline(auto& tables, AccountRow& account, uint64_t time_ns) {
  if (account.first_bucket == 0 || (time_ns >> account.bucket_shift) <= account.current_bucket)
    return;
  while ((time_ns >> account.bucket_shift) >= timeline_buckets) widen_buckets(tables, account);
  while (account.current_bucket < (time_ns >> account.bucket_shift)) {
    ++account.current_bucket;
    raise_bucket(tables, account);
  }
}

}  // namespace gpumemtrace::ledger
