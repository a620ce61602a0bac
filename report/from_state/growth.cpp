// Finds the sites whose live bytes keep rising, and joins those of one source line.
#include <cmath>
#include <unordered_map>

#include "base/text.h"
#include "report/from_state/builder.h"
#include "report/from_state/trend.h"
#include "report/query/site_keys.h"

namespace gpumemtrace::report {
namespace {

using ledger::TrendRow;

// With no repeated region, a loop that loads a model looks like growth until the program moves on.
bool rose_until_the_end(const Builder& from, const TrendRow& trend) {
  constexpr uint64_t moment_ns = 250'000'000;
  constexpr uint64_t shortest_in_region_ns = 1'000'000'000;
  const ledger::SiteRow& site = from.image.sites[trend.site];
  const ledger::AccountRow& account = from.image.accounts[site.account];
  const uint64_t rising_ns = trend.last_ns - trend.first_ns;
  const uint64_t quiet_ns = from.end_ns - std::min(from.end_ns, trend.last_ns);
  if (site.region != ledger::RegionId::none) {
    // The program marks its phases and this one ran once, so it must be a long one to be a loop.
    const bool ran_once = from.image.families[from.image.regions[site.region].family].calls == 1;
    if (!ran_once || rising_ns < shortest_in_region_ns) return false;
  }
  return account.allocations - trend.account_allocations <= account.allocations / 4 &&
         quiet_ns <= std::max(moment_ns, rising_ns / 3);
}

Origin origin_of(const Builder& from, ledger::SiteId site) {
  const ledger::StateImage& image = from.image;
  Origin origin = from.origins.origin(site);
  auto name = origin.region.rbegin();
  for (auto at = image.sites[site].region; at != ledger::RegionId::none;
       at = image.regions[at].parent, ++name) {
    const ledger::RegionRow& region = image.regions[at];
    if (image.families[region.family].calls > region.calls) *name = without_numbers(*name);
  }
  return origin;
}

struct Line {
  Growth growth;
  bool of_handles = false;
  double rise = 0;  // Over all of growth.calls.
};

}  // namespace

std::vector<Growth> Builder::growth() const {
  std::vector<Line> lines;
  std::unordered_map<std::string, size_t> places;
  for (const TrendRow& trend : image.trends.filled()) {
    // Only a state file of version 1 has trends for segments.
    if (image.sites[trend.site].standing == ledger::Standing::carved) continue;
    const bool by_call = trend.family != ledger::FamilyId::none;
    const uint64_t calls = by_call ? image.families[trend.family].calls : trend.last_call;
    const double rise = rise_per_call(trend, calls);
    if (rise == 0 || (!by_call && !rose_until_the_end(*this, trend))) continue;

    // The copies of a line that the compiler unrolled take turns.
    Origin origin = origin_of(*this, trend.site);
    const auto [place, is_new] = places.try_emplace(
        line_key(origin) + std::to_string(origin.device.value_or(-1)), lines.size());
    if (is_new) lines.push_back({{std::move(origin)}, is_handle(image.sites[trend.site].kind)});
    Line& line = lines[place->second];
    line.rise += rise * static_cast<double>(calls);
    line.growth.calls = by_call ? calls : line.growth.calls + calls;
    line.growth.peak += trend.peak_bytes;
  }
  std::vector<Growth> found;
  for (Line& line : lines) {
    const double rise = line.rise / static_cast<double>(line.growth.calls);
    if (line.of_handles) {
      line.growth.handles_per_call = rise;
    } else {
      line.growth.bytes_per_call = static_cast<uint64_t>(std::clamp(std::round(rise), 1.0, 1e19));
    }
    found.push_back(std::move(line.growth));
  }
  sort_largest_first(found,
                     [](auto& it) { return std::pair(it.bytes_per_call, it.handles_per_call); });
  return found;
}

}  // namespace gpumemtrace::report
