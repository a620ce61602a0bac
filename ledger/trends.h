// Samples the live bytes of each stack from call to call. A report finds growth in the samples.
#pragma once

#include "ledger/catalog.h"

namespace gpumemtrace::ledger {

class Trends {
 public:
  Trends(StateStore& store, Catalog& catalog) : store_(store), catalog_(catalog) {}

  // Gives TrendId::none for a site that is not watched.
  TrendId trend_of(SiteId site);

  void rise(const SiteRow& site, uint64_t size_bytes, uint64_t time_ns);
  void fall(const SiteRow& site, uint64_t size_bytes) {
    if (site.trend != TrendId::none) store_.trends[site.trend].live_bytes -= size_bytes;
  }

 private:
  StateStore& store_;
  Catalog& catalog_;
  Map<std::array<uint64_t, 2>, TrendId> trends_;
};

}  // namespace gpumemtrace::ledger
