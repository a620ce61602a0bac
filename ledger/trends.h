// Samples the live bytes of each stack as the program goes on. A report finds growth in the
// samples.
#pragma once

#include "base/prefetch.h"
#include "ledger/catalog.h"

namespace gpumemtrace::ledger {

class Trends {
 public:
  Trends(StateStore& store, Catalog& catalog) : store_(store), catalog_(catalog) {}

  // Gives the trend of a new site, or TrendId::none if it is not watched.
  TrendId add_site(SiteId site);

  // These start to load what the site's next fall or rise will need.
  void prefetch_for_fall(SiteId site) const {
    const TrendRow& trend = store_.trends[of_sites_[index(site)]];
    fetch_early(&trend);
    fetch_early(&trend.recycles);
    fetch_early(&trend.boundaries);
  }
  void prefetch_for_rise(SiteId site) const {
    prefetch_for_fall(site);
    const TrendId id = of_sites_[index(site)];
    const TrendStep& step = store_.trends[id].steps[next_steps_[index(id)]];
    fetch_early(&step.floor_bytes);
    fetch_early(&step.progress);
  }

  void rise(const SiteRow& site, uint64_t size_bytes);
  void fall(const SiteRow& site, uint64_t size_bytes);

 private:
  TrendId trend_of(SiteId site);
  void note_what_was_kept(TrendRow& trend);

  StateStore& store_;
  Catalog& catalog_;
  LargeMap<std::array<uint64_t, 2>, TrendId> trends_;
  LargeMap<std::array<uint64_t, 2>, uint32_t> trends_of_stack_;
  // These repeat what the rows say, in so little memory that they stay in the processor's cache.
  std::vector<TrendId> of_sites_{TrendId::none};
  std::vector<uint8_t> next_steps_{0};  // The step that takes each trend's next sample.
};

}  // namespace gpumemtrace::ledger
