// The sites, and what each block does to the counters of its site, its account and its regions.
#pragma once

#include "ledger/accounts.h"
#include "ledger/ranges.h"
#include "ledger/trends.h"

namespace gpumemtrace::ledger {

Origin origin_of(const SiteRow& site);

class Sites {
 public:
  Sites(StateStore& store, Catalog& catalog, Regions& regions, Ranges& ranges, Accounts& accounts)
      : store_(store), catalog_(catalog), regions_(regions), ranges_(ranges), accounts_(accounts) {}

  SiteId site(const Origin& origin);
  SiteId overflow_site(const Origin& origin);

  // From now on, each site whose blocks are in use also counts towards its device's bytes in use.
  void share_bytes_in_use();

  // These start to load a site's rows. With thousands of sites they are seldom in the processor's
  // cache, and loading them together is faster than missing each in turn.
  void prefetch_for_rise(SiteId site) const {
    prefetch_row(site);
    trends_.prefetch_for_rise(site);
  }
  void prefetch_for_fall(SiteId site) const {
    prefetch_row(site);
    trends_.prefetch_for_fall(site);
  }

  // These two change live bytes and peaks. Placing a late event may undo and repeat them.
  void rise(SiteId site, uint64_t size_bytes, uint64_t time_ns, bool is_new_level = true);
  void fall(SiteId site, uint64_t size_bytes, uint64_t time_ns);

  // These two change the counts of allocations and frees. They run only once for each block.
  void count_allocation(SiteId site, uint64_t size_bytes);
  void count_end(SiteId site, uint64_t size_bytes, bool freed);

  // A live block changes to another site of the same account.
  void move(SiteId from, SiteId to, uint64_t size_bytes, uint64_t time_ns);
  // For a block that is about to move: corrects the counts as if `to` had allocated it, at
  // `birth_ns`.
  void move_past(SiteId from, SiteId to, uint64_t size_bytes, uint64_t birth_ns);

  // It is false while changes are applied whose moment has passed out of reach.
  bool sets_peaks = true;

 private:
  void prefetch_row(SiteId site) const {
    const auto* row = reinterpret_cast<const char*>(&store_.sites[site]);
    static_assert(sizeof(SiteRow) == 192);
    fetch_early(row);
    fetch_early(row + 64);
    fetch_early(row + 128);
  }
  Origin among_others(Origin origin);
  SiteId add_site(const Origin& origin);
  Share share_of(AccountId account, std::string_view layer, ScopeId scope);
  void add_leaves(Share& share, AccountId account, ScopeId scope);
  void share_bytes_in_use(SiteRow& site);

  StateStore& store_;
  Catalog& catalog_;
  Regions& regions_;
  Ranges& ranges_;
  Accounts& accounts_;
  Trends trends_{store_, catalog_};
  LargeMap<std::array<uint64_t, 4>, SiteId> sites_;
  bool shares_bytes_in_use_ = false;
};

}  // namespace gpumemtrace::ledger
