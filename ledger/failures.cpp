// Failed calls, each with a picture of who held the memory at that moment.
#include <algorithm>

#include "ledger/ledger.h"

namespace gpumemtrace::ledger {
namespace {

// Keeps `largest` sorted by `size`, dropping whatever falls off its end.
template <class Row, size_t count>
void keep_if_large(std::array<Row, count>& largest, const Row& row, uint64_t Row::*size) {
  if (row.*size <= largest.back().*size) return;
  largest.back() = row;
  std::stable_sort(largest.begin(), largest.end(),
                   [&](const Row& a, const Row& b) { return a.*size > b.*size; });
}

void note_holders(const StateStore& store, AccountId account, FailureRow& row) {
  row.holders = {};
  for (uint32_t id = 1; id < store.sites.size(); ++id) {
    const SiteRow& site = store.sites[id];
    if (site.account != account) continue;
    keep_if_large(row.holders, {site.live_bytes, site.live_count, SiteId{id}},
                  &FailureRow::Holder::bytes);
  }
  row.pools = {};
  for (const PoolRow& pool : store.pools.rows()) {
    if (pool.account == account) keep_if_large(row.pools, pool, &PoolRow::reserved_bytes);
  }
}

}  // namespace

void Ledger::fail(const Failure& failure, uint64_t time_ns) {
  const Origin& origin = failure.origin;
  const StringId error = catalog.text(failure.error);
  SiteId site = accounts.site(origin);
  if (!failures_.contains({pack(site, error), failure.is_free}) &&
      store.failures.size() > limits::failures) {
    site = accounts.overflow_site(origin);
  }
  uint32_t& id = failures_[{pack(site, error), failure.is_free}];
  if (id == 0) {
    id = store.failures.append({.site = site,
                                .error = error,
                                .is_free = failure.is_free,
                                .out_of_memory = failure.out_of_memory});
  }
  // A stream or a module that could not be made was short of its device's memory.
  const bool needs_device = is_handle(origin.kind) && origin.device != no_device;
  const AccountId holder_account =
      needs_device ? accounts.account(Kind::device, origin.device) : store.sites[site].account;

  FailureRow& row = store.failures[id];
  ++row.count;
  row.bytes = failure.size_bytes;
  row.time_ns = time_ns;
  row.free_bytes = failure.free_bytes;
  row.total_bytes = failure.total_bytes;
  row.live_bytes = origin.kind == Kind::tensor
                       ? accounts.find(Kind::device, origin.device).live_bytes
                       : store.accounts[holder_account].live_bytes;
  row.account_allocations = store.accounts[store.sites[site].account].allocations;
  // A framework can also recover by serving tensors from the segments that it has.
  if (origin.cached)
    row.account_allocations += accounts.find(Kind::tensor, origin.device).allocations;
  if (!failure.out_of_memory) return;
  note_holders(store, holder_account, row);
  if (origin.device == no_device) return;
  row.tensor_bytes = accounts.find(Kind::tensor, origin.device).live_bytes;
  row.framework_reserved_bytes = accounts.device(origin.device).framework_reserved_bytes;
  if (failure.total_bytes != 0) {
    balance(origin.device, failure.total_bytes - failure.free_bytes, time_ns);
  }
}

}  // namespace gpumemtrace::ledger
