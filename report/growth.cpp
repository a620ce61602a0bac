// Finds the sites whose live bytes keep rising.
#include <cmath>

#include "ledger/catalog.h"
#include "report/builder.h"

namespace gpumemtrace::report {
namespace {

using ledger::TrendRow;

constexpr uint64_t fewest_calls = 5;

// The rise per call after warm-up, or 0 for a site that falls back or levels off.
double rise_per_call(const TrendRow& trend, uint64_t calls) {
  std::vector<TrendRow::Step> steps;
  for (const TrendRow::Step step : trend.steps) {
    if (step.call > std::max<uint64_t>(calls / 4, 1)) steps.push_back(step);
  }
  if (calls < fewest_calls || steps.size() < 4) return 0;
  uint64_t last_rise_call = 0;
  size_t rises = 0;
  for (size_t at = 1; at < steps.size(); ++at) {
    if (steps[at].floor_bytes < steps[at - 1].floor_bytes || steps[at].call <= steps[at - 1].call)
      return 0;
    if (steps[at].floor_bytes == steps[at - 1].floor_bytes) continue;
    last_rise_call = steps[at].call;
    ++rises;
  }
  if (rises < 3 || last_rise_call < calls - calls / 5) return 0;
  return static_cast<double>(steps.back().floor_bytes - steps.front().floor_bytes) /
         static_cast<double>(steps.back().call - steps.front().call);
}

// Outside any region, a loop that loads a model looks like growth until the program moves on.
bool rose_until_the_end(const TrendRow& trend, const ledger::AccountRow& account, uint64_t end_ns) {
  constexpr uint64_t moment_ns = 250'000'000;
  const uint64_t quiet_ns = end_ns - std::min(end_ns, trend.last_ns);
  return account.allocations - trend.account_allocations <= account.allocations / 4 &&
         quiet_ns <= std::max(moment_ns, (trend.last_ns - trend.first_ns) / 3);
}

}  // namespace

std::vector<Growth> Builder::growth() const {
  std::vector<Growth> found;
  for (const TrendRow& trend : image.trends.filled()) {
    const ledger::SiteRow& site = image.sites[trend.site];
    const bool in_region = trend.family != ledger::FamilyId::none;
    const uint64_t calls = in_region ? image.families[trend.family].calls : trend.last_call;
    const double rise = rise_per_call(trend, calls);
    if (rise == 0) continue;
    if (!in_region && !rose_until_the_end(trend, image.accounts[site.account], end_ns)) continue;

    Growth& growth = found.emplace_back(Growth{origins.origin(trend.site)});
    auto name = growth.region.rbegin();
    for (auto at = site.region; at != ledger::RegionId::none;
         at = image.regions[at].parent, ++name) {
      const ledger::RegionRow& region = image.regions[at];
      if (image.families[region.family].calls > region.calls)
        *name = ledger::without_numbers(*name);
    }
    if (is_handle(site.kind)) {
      growth.handles_per_call = rise;
    } else {
      growth.bytes_per_call = static_cast<uint64_t>(std::ceil(std::min(rise, 1e19)));
    }
    growth.calls = calls;
    growth.peak = trend.peak_bytes;
  }
  sort_largest_first(found,
                     [](auto& it) { return std::pair(it.bytes_per_call, it.handles_per_call); });
  return found;
}

}  // namespace gpumemtrace::report
