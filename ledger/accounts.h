// The counters: accounts, the sites that make them up, and the pools that hold bytes idle.
#pragma once

#include <vector>

#include "ledger/peaks.h"
#include "ledger/ranges.h"

namespace gpumemtrace::ledger {

inline constexpr std::string_view overflow_site_name = "(other sites)";

// Everything that tells one site from another.
struct Origin {
  Kind kind = Kind::device;
  int device = no_device;
  StringId api = StringId::none;
  StackId stack = StackId::none;
  ScopeId scope = ScopeId::none;
  StringId name = StringId::none;
  Source source = Source::hooks;
  bool cached = false;  // A framework's segment, which is never a leak.
};

class Accounts {
 public:
  Accounts(StateStore& store, Catalog& catalog, Regions& regions, Ranges& ranges)
      : store_(store), catalog_(catalog), regions_(regions), ranges_(ranges) {}

  AccountId account(Kind kind, int device);
  // A blank row where nothing of the kind has been seen.
  const AccountRow& find(Kind kind, int device) const;
  const DeviceRow& find_device(int ordinal) const;
  DeviceRow& device(int ordinal);
  SiteId site(const Origin& origin);
  SiteId overflow_site(const Origin& origin);

  // With thousands of sites these rows are seldom in the cache, and the misses can overlap.
  void prefetch(SiteId site, TrendId trend) const {
    const auto fetch = [](const auto& row) {
      for (size_t at = 0; at < sizeof row; at += 64)
        __builtin_prefetch(reinterpret_cast<const char*>(&row) + at);
    };
    fetch(store_.sites[site]);
    __builtin_prefetch(&store_.sites[site].kind);
    fetch(store_.trends[trend]);
  }

  // These two move live bytes and peaks, and can be undone and redone.
  void rise(SiteId site, uint64_t size_bytes, uint64_t time_ns, bool sets_peaks = true);
  void fall(SiteId site, uint64_t size_bytes, uint64_t time_ns);

  // These count each block once.
  void count_allocation(SiteId site, uint64_t size_bytes, uint64_t time_ns);
  void count_end(SiteId site, uint64_t size_bytes, bool freed);

  PoolId add_pool(Kind kind, int device, PoolType type);
  void set_pool(PoolId pool, uint64_t used_bytes, uint64_t reserved_bytes);
  void raise_reserved(AccountId account);

  Peaks peaks{*this};

 private:
  SiteId add_site(const Origin& origin);
  TrendId trend_of(const SiteRow& site, SiteId id);
  AccountRow& prepare_change(SiteRow& site, uint64_t time_ns);
  void for_each_use(const SiteRow& site, auto&& visit);

  StateStore& store_;
  Catalog& catalog_;
  Regions& regions_;
  Ranges& ranges_;
  std::array<std::array<AccountId, 1 + limits::devices>, kind_names.size()> accounts_{};
  Map<std::array<uint64_t, 3>, SiteId> sites_;
  Map<std::array<uint64_t, 2>, TrendId> trends_;
  std::vector<UseId> leaves_;
};

}  // namespace gpumemtrace::ledger
