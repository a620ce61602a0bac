// Measures a site against the calls of any range. The site's samples and the range's calls both
// carry the program's progress, which places the one among the other.
#include <algorithm>
#include <cmath>

#include "ledger/state/samples.h"
#include "report/from_state/loops.h"

namespace gpumemtrace::report {
namespace {

// The latest call that had begun at this progress, or 0. Between two marks, the calls are taken to
// be equally long.
double call_at(const ledger::FamilyRow& family, uint64_t progress) {
  const auto calls = static_cast<double>(family.calls);
  if (progress < family.marks.front()) return 0;
  if (progress >= family.latest_progress) return calls;
  const double spacing = std::ldexp(1, static_cast<int>(family.mark_shift % 64));
  const auto call_of = [&](size_t mark) { return static_cast<double>(mark) * spacing + 1; };
  const auto has = [&](size_t mark) { return mark < family.marks.size() && call_of(mark) < calls; };
  size_t mark = 0;
  while (has(mark + 1) && family.marks[mark + 1] <= progress) ++mark;
  const uint64_t start = family.marks[mark];
  const uint64_t end = has(mark + 1) ? family.marks[mark + 1] : family.latest_progress;
  return call_of(mark) +
         std::floor(static_cast<double>(progress - start) *
                    std::min(spacing, calls - call_of(mark)) / static_cast<double>(end - start));
}

// The lowest level in each call. The last call has no end, so only its first level counts.
std::vector<Level> levels_by_calls(const ledger::TrendRow& trend, const ledger::FamilyRow& family) {
  std::vector<Level> levels;
  // A site that allocates many times in a call rises and falls within each. Its latest level, and
  // the lowest of an interval that is not yet full, may lie anywhere on that sawtooth.
  const bool is_mid_call =
      trend.recycles != 0 && trend.step_shift > 0 && trend.samples > 2 * family.calls;
  const size_t full =
      std::min<uint64_t>(trend.samples >> (trend.step_shift % 64), trend.steps.size());
  for (Level level :
       levels_of(std::span(trend.steps).first(is_mid_call ? full : trend.steps.size()),
                 is_mid_call ? ledger::TrendStep{} : trend.latest, &ledger::TrendStep::progress)) {
    level.place = call_at(family, static_cast<uint64_t>(std::min(level.place, 1e19)));
    if (level.place == 0) continue;
    if (levels.empty() || level.place > levels.back().place) levels.push_back(level);
    if (level.place >= static_cast<double>(family.calls)) break;
    if (level.bytes < levels.back().bytes) levels.back() = level;
  }
  return levels;
}

}  // namespace

std::optional<LoopRise> rise_between_calls(const ledger::StateImage& image,
                                           const ledger::TrendRow& trend, ledger::FamilyId id) {
  const ledger::FamilyRow& family = image.families[id];
  const auto calls = static_cast<double>(family.calls);
  const auto own_calls = static_cast<double>(trend.pace == ledger::TrendRow::Pace::calls
                                                 ? image.families[trend.family].calls
                                                 : trend.samples);
  // The site's own calls are counted exactly, and the places of its levels only roughly. Where the
  // two agree, the exact count gives the rate.
  const auto rise_at = [&](double bytes_per_own_call, const Level& from, const Level& to) {
    const double rough_calls = calls * (to.call - from.call) / (to.place - from.place);
    const bool agree = std::abs(rough_calls - own_calls) <= 0.1 * own_calls;
    return LoopRise{bytes_per_own_call * (agree ? own_calls : rough_calls), family.calls,
                    GrowthCall::range};
  };
  const auto own_rate = [](const Level& from, const Level& to) {
    return (to.bytes - from.bytes) / (to.call - from.call);
  };

  const ledger::SiteRow& site = image.sites[trend.site];
  const Course course{levels_by_calls(trend, family),
                      1,
                      calls,
                      std::min(trend.samples, family.calls),
                      trend.recycles != 0,
                      is_cached_segment(site)};
  const std::vector<Level>& levels = course.levels;
  if (const double rate = rate_of_rise(course); rate > 0)
    return rise_at(rate, levels.front(), levels.back());
  if (course.is_cache) return std::nullopt;

  const auto level_at = [&](const ledger::TrendStep& step) {
    return Level{call_at(family, step.progress), static_cast<double>(step.floor_bytes),
                 static_cast<double>(step.call)};
  };
  const Level from = level_at(trend.climbs.longest.from);
  const Level to = level_at(trend.climbs.longest.to);
  if (trend.climbs.long_count > 1 && to.place >= from.place + ledger::rises_of_a_long_climb &&
      to.call > from.call && to.bytes > from.bytes)
    return rise_at(own_rate(from, to), from, to);

  if (levels.size() < 2 || levels.size() < family.calls || is_handle(site.kind) ||
      std::ranges::adjacent_find(levels, std::greater_equal(), &Level::bytes) != levels.end() ||
      (trend.recycles != 0 && levels.size() == 2))
    return std::nullopt;
  LoopRise rise = rise_at(own_rate(levels.front(), levels.back()), levels.front(), levels.back());
  rise.counts = LoopRise::Counts::perhaps;
  return rise;
}

}  // namespace gpumemtrace::report
