// Keeps each trend in a fixed number of steps, which widen as the run goes on.
#include "ledger/trends.h"

#include <algorithm>

namespace gpumemtrace::ledger {
namespace {

void sample_trend(TrendRow& trend, uint64_t call) {
  trend.last_call = call;
  while (((call - 1) >> trend.step_shift) >= trend_steps) {
    for (size_t at = 0; at < trend_steps / 2; ++at) {
      const TrendRow::Step early = trend.steps[2 * at];
      const TrendRow::Step late = trend.steps[2 * at + 1];
      const bool late_is_lower = late.call != 0 && late.floor_bytes < early.floor_bytes;
      trend.steps[at] = early.call == 0 || late_is_lower ? late : early;
    }
    std::fill(trend.steps.begin() + trend_steps / 2, trend.steps.end(), TrendRow::Step{});
    ++trend.step_shift;
  }
  TrendRow::Step& step = trend.steps[(call - 1) >> trend.step_shift];
  if (step.call == 0 || trend.live_bytes < step.floor_bytes) step = {trend.live_bytes, call};
}

}  // namespace

TrendId Trends::trend_of(SiteId id) {
  const SiteRow& site = store_.sites[id];
  // Segments grow because their blocks do, and those name the line that is to blame.
  if (site.standing == Standing::carved || site.standing == Standing::orphaned)
    return TrendId::none;
  // A late event has no place among the calls, which have moved on.
  if (site.source != Source::hooks) return TrendId::none;
  const FamilyId family = store_.regions[site.region].family;
  const std::array key{pack(site.stack, family), pack(site.account, site.api)};
  if (const auto found = trends_.find(key); found != trends_.end()) return found->second;
  if (!store_.trends.has_room()) {
    catalog_.warn("The limit on sites watched for growth was reached: later ones are not watched.");
    return TrendId::none;
  }
  return trends_[key] = TrendId{store_.trends.append({.site = id})};
}

void Trends::rise(const SiteRow& site, uint64_t size_bytes, uint64_t time_ns) {
  if (site.trend == TrendId::none) return;
  TrendRow& trend = store_.trends[site.trend];
  // A trend counts its own allocations until its region turns out to be one that repeats.
  if (trend.family == FamilyId::none && site.region != RegionId::none) {
    const FamilyId family = store_.regions[site.region].family;
    if (store_.families[family].calls > 1) {
      trend = {.live_bytes = trend.live_bytes,
               .peak_bytes = trend.peak_bytes,
               .site = trend.site,
               .family = family};
    }
  }
  const uint64_t call =
      trend.family == FamilyId::none ? trend.last_call + 1 : store_.families[trend.family].calls;
  if (trend.last_call == 0) trend.first_ns = time_ns;
  if (call != trend.last_call) sample_trend(trend, call);
  trend.live_bytes += size_bytes;
  trend.peak_bytes = std::max(trend.peak_bytes, trend.live_bytes);
  trend.last_ns = time_ns;
  trend.account_allocations = store_.accounts[site.account].allocations;
}

}  // namespace gpumemtrace::ledger
