// An account's live bytes over time, in a fixed number of buckets that keep every maximum.
#pragma once

#include <algorithm>
#include <span>

#include "ledger/state/layout.h"

namespace gpumemtrace::ledger {

inline constexpr uint32_t first_bucket_shift = 12;

inline void raise_bucket(BucketRow& bucket, const AccountRow& account) {
  if (account.live_bytes > bucket.peak_bytes) bucket = {account.live_bytes, account.owner_bytes};
}

// Carries the account's present level forward to `time_ns`, widening the buckets if need be.
inline void advance_timeline(AccountRow& account, BucketRow* buckets, uint64_t time_ns) {
  while ((time_ns >> account.bucket_shift) >= timeline_buckets) {
    for (size_t at = 0; at < timeline_buckets / 2; ++at) {
      const BucketRow* pair = &buckets[2 * at];
      buckets[at] = pair[pair[1].peak_bytes > pair[0].peak_bytes ? 1 : 0];
    }
    std::fill(buckets + timeline_buckets / 2, buckets + timeline_buckets, BucketRow{});
    account.current_bucket /= 2;
    ++account.bucket_shift;
  }
  while (account.current_bucket < (time_ns >> account.bucket_shift)) {
    raise_bucket(buckets[++account.current_bucket], account);
  }
}

}  // namespace gpumemtrace::ledger
