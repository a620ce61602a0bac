// Keeps each trend in a fixed number of steps, which widen as the run goes on.
#include "ledger/trends.h"

#include <algorithm>

#include "base/range_names.h"
#include "ledger/regions.h"

namespace gpumemtrace::ledger {
namespace {

using Pace = TrendRow::Pace;

// A stack that appears in more families of regions than this is taken to be in ranges with unique
// names. It then gets one trend for all further ranges.
constexpr uint32_t most_families_per_stack = 16;

[[gnu::noinline]] void widen_steps(TrendRow& trend) {
  for (size_t at = 0; at < trend_steps / 2; ++at) {
    trend.steps[at] =
        std::ranges::min(trend.steps[2 * at], trend.steps[2 * at + 1], {}, &TrendStep::floor_bytes);
  }
  std::fill(trend.steps.begin() + trend_steps / 2, trend.steps.end(), TrendStep{});
  ++trend.step_shift;
}

void add_sample(TrendRow& trend, const TrendStep& sample) {
  if ((trend.samples >> trend.step_shift) >= trend_steps) widen_steps(trend);
  TrendStep& step = trend.steps[trend.samples++ >> trend.step_shift];
  if (step.call == 0 || sample.floor_bytes < step.floor_bytes) step = sample;
  trend.latest = sample;
}

[[gnu::noinline]] void start_counting_calls(TrendRow& trend) {
  trend.pace = Pace::calls;
  trend.samples = trend.step_shift = 0;
  trend.carried_at = 0;
  trend.steps = {};
  for (const TrendStep& early : trend.early_calls) {
    if (early.call != 0) add_sample(trend, early);
  }
}

// A range is counted when it is entered, and a step when it ends.
uint64_t call_under_way(const StateStore& store, const TrendRow& trend) {
  return store.families[trend.family].calls + (trend.family == FamilyId::none ? 1 : 0);
}

// A buffer that is freed just before it is made again was held all along, unlike a temporary.
bool was_freed_just_now(const TrendRow& trend, uint64_t progress) {
  return trend.carried_at >= trend.latest.progress && trend.carried_at != 0 &&
         2 * (progress - 1 - trend.carried_at) <= trend.carried_at - trend.latest.progress;
}

}  // namespace

TrendId Trends::add_site(SiteId site) {
  of_sites_.resize(index(site) + 1);
  next_steps_.resize(store_.trends.size() + 1);
  return of_sites_.back() = trend_of(site);
}

TrendId Trends::trend_of(SiteId id) {
  const SiteRow& site = store_.sites[id];
  // A framework's segments are not watched. Its cache grows and shrinks for its own reasons, and it
  // is the tensors that show the line to blame.
  if ((site.standing == Standing::carved && site.cached) || site.standing == Standing::orphaned)
    return TrendId::none;
  // A limit that is raised again and again replaces its reservation, which is no growth.
  if (site.kind == Kind::reservation) return TrendId::none;
  // A late event has no place among the calls, which have moved on.
  if (site.source != Source::hooks) return TrendId::none;
  const RegionRow& region = store_.regions[site.region];
  uint64_t call = mix(pack(site.account, site.api), site.standing == Standing::carved);
  // One line may make blocks under many labels, of which only some grow.
  if (is_block(site.kind) && site.name != StringId::none)
    call = mix(call, std::hash<std::string>()(without_ids(store_.text(site.name))));
  std::array key{pack(site.stack, region.family), call};
  uint32_t& count = trends_of_stack_[{index(site.stack), call}];
  // Once a stack is known to be in ranges with unique names, a name that happens to repeat must not
  // go back to its earlier trend.
  if (const TrendId* found = trends_.find(key);
      found != nullptr && (count <= most_families_per_stack || site.region == RegionId::none))
    return *found;
  const bool is_loose =
      site.region != RegionId::none &&
      (count >= most_families_per_stack || store_.text(region.name) == overflow_region_name);
  if (is_loose) key[0] = pack(site.stack, UINT32_MAX);
  if (const TrendId* found = trends_.find(key)) return *found;
  if (store_.trends.size() >= store_.bounds.trends) {
    catalog_.doubt(Cause::trends_full);
    return TrendId::none;
  }
  ++count;
  return trends_[key] = TrendId{
             store_.trends.append({.site = id,
                                   .family = is_loose ? FamilyId::none : region.family,
                                   .pace = is_loose ? Pace::any_range : Pace::allocations})};
}

void Trends::rise(const SiteRow& site, uint64_t size_bytes) {
  const uint64_t progress = ++store_.summary().progress;
  if (site.trend == TrendId::none) return;
  TrendRow& trend = store_.trends[site.trend];
  const uint64_t call = trend.pace == Pace::any_range
                            ? mix(index(site.region), store_.regions[site.region].calls)
                            : call_under_way(store_, trend);
  const bool is_new_call = std::exchange(trend.latest_call, call) != call;
  if (trend.pace == Pace::allocations && is_new_call) {
    // A site outside any range may be in a loop that comes after the steps, so it has to be seen in
    // several of them.
    const size_t early = trend.family != FamilyId::none
                             ? call - 1
                             : std::ranges::count_if(trend.early_calls, &TrendStep::call);
    if (early < trend.early_calls.size()) {
      trend.early_calls[early] = {trend.live_bytes, call, progress};
    } else {
      start_counting_calls(trend);
    }
  }
  if (trend.first_progress == 0) trend.first_progress = progress;
  if (trend.pace == Pace::allocations || is_new_call) {
    const bool by_calls = trend.pace == Pace::calls;
    const bool carries = by_calls ? trend.carried_at == call : was_freed_just_now(trend, progress);
    add_sample(trend, {carries ? trend.carried_bytes : trend.live_bytes,
                       by_calls ? call : trend.samples + 1, progress});
    next_steps_[index(site.trend)] = (trend.samples >> trend.step_shift) % trend_steps;
  }
  trend.recycles = trend.has_freed;
  trend.live_bytes += size_bytes;
  trend.peak_bytes = std::max(trend.peak_bytes, trend.live_bytes);
}

void Trends::fall(const SiteRow& site, uint64_t size_bytes) {
  if (site.trend == TrendId::none) return;
  TrendRow& trend = store_.trends[site.trend];
  const bool by_calls = trend.pace == Pace::calls;
  const uint64_t now = by_calls ? call_under_way(store_, trend) : store_.summary().progress;
  if (by_calls ? trend.carried_at != now : trend.carried_at < trend.latest.progress) {
    trend.carried_at = now;
    trend.carried_bytes = trend.live_bytes;
  }
  trend.has_freed = 1;
  trend.live_bytes -= size_bytes;
}

}  // namespace gpumemtrace::ledger
