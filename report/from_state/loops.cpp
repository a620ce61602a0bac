#include "report/from_state/loops.h"

#include <algorithm>

#include "base/range_names.h"
#include "report/from_state/trend.h"

namespace gpumemtrace::report {
namespace {

using ledger::StateImage;
using ledger::TrendRow;
using ledger::TrendStep;

// Without a range, fewer rounds than this may as well fill an array of buffers.
constexpr uint64_t fewest_unmarked_rounds = 16;
constexpr uint64_t most_progress_of_a_clean_up = 64;

std::vector<Level> levels_of(const TrendRow& trend, uint64_t TrendStep::*place) {
  std::vector<Level> levels;
  const auto add = [&](const TrendStep& step) {
    const auto at = static_cast<double>(step.*place);
    const auto call = static_cast<double>(step.call);
    if (call > 0 && (levels.empty() || (at > levels.back().place && call > levels.back().call)))
      levels.push_back({at, static_cast<double>(step.floor_bytes), call});
  };
  for (const TrendStep& step : trend.steps) add(step);
  // One sample does not compare with the lowest of many, unless the level never falls.
  if (std::ranges::is_sorted(levels, {}, &Level::bytes) && !levels.empty() &&
      static_cast<double>(trend.latest.floor_bytes) >= levels.back().bytes)
    add(trend.latest);
  return levels;
}

// Ranges such as "layer 7" and "load shard" repeat as steps do, but they build something once.
bool marks_rounds(const StateImage& image, const TrendRow& trend) {
  const ledger::RegionRow& region = image.regions[image.sites[trend.site].region];
  const std::string_view name = image.text(region.name);
  if (names_a_call(name)) return true;
  if (names_a_part(name) || names_set_up(name)) return false;
  return region.calls > 1 && !is_folded(name);
}

bool is_directly_in_set_up(const StateImage& image, const TrendRow& trend) {
  const ledger::RegionId id = image.sites[trend.site].region;
  if (id == ledger::RegionId::none) return false;
  const std::string_view name = image.text(image.regions[id].name);
  return image.families[image.regions[id].family].calls == 1 && names_set_up(name) &&
         !names_a_call(name);
}

// What the sites that made and freed blocks beside this one tell about the loop around both.
struct Company {
  uint64_t end = 0;     // The progress at which the last of them stopped.
  uint64_t rounds = 0;  // How often the busiest of them ran while this site did.
};

Company company_of(const StateImage& image, const TrendRow& trend) {
  Company company;
  for (const TrendRow& other : image.trends.filled()) {
    if (&other == &trend || other.recycles == 0 || other.latest.progress < trend.first_progress)
      continue;
    const auto steps = static_cast<uint64_t>(std::ranges::count_if(other.steps, [&](auto& it) {
      return it.call != 0 && it.progress >= trend.first_progress &&
             it.progress <= trend.latest.progress;
    }));
    if (steps < 3) continue;
    company.end = std::max(company.end, other.latest.progress);
    company.rounds = std::max(company.rounds, steps << other.step_shift);
  }
  return company;
}

std::optional<LoopRise> rise_by_calls(const StateImage& image, const TrendRow& trend) {
  const uint64_t calls = image.families[trend.family].calls;
  const double rate =
      rate_of_rise({levels_of(trend, &TrendStep::call), 1, static_cast<double>(calls),
                    trend.samples, trend.recycles != 0});
  if (rate == 0) return std::nullopt;
  return LoopRise{rate * static_cast<double>(calls), calls, true};
}

std::optional<LoopRise> rise_by_progress(const StateImage& image, const TrendRow& trend) {
  if (is_directly_in_set_up(image, trend)) return std::nullopt;
  Course course{levels_of(trend, &TrendStep::progress), static_cast<double>(trend.first_progress),
                static_cast<double>(trend.latest.progress), trend.samples, trend.recycles != 0};
  // Most sites do not rise at all, and looking for a site's company is slow.
  if (course.levels.size() < 4 || course.levels.back().bytes <= course.levels[1].bytes)
    return std::nullopt;
  const Company company = company_of(image, trend);
  if (std::max<uint64_t>(company.rounds, trend.samples) < fewest_unmarked_rounds)
    return std::nullopt;

  // A loop that loads a model looks like a leak until the program goes on to use the model.
  const uint64_t end = std::max(company.end, trend.latest.progress);
  const uint64_t during = trend.latest.progress - trend.first_progress;
  const uint64_t after = image.summary.progress - std::min(image.summary.progress, end);
  const uint64_t one_round = during / std::max<uint64_t>(trend.samples, 1);
  const bool was_set_up =
      company.end != 0
          ? after > during
          : after > 2 * one_round && after >= std::min(during / 3, most_progress_of_a_clean_up);
  if (was_set_up) return std::nullopt;

  course.end = static_cast<double>(end);
  const double rate = rate_of_rise(course);
  if (rate == 0) return std::nullopt;
  const bool by_range = trend.pace == TrendRow::Pace::calls;
  const uint64_t calls = by_range ? image.families[trend.family].calls : trend.samples;
  return LoopRise{rate * static_cast<double>(calls), calls, by_range};
}

}  // namespace

std::optional<LoopRise> rise_in_loop(const StateImage& image, const TrendRow& trend) {
  if (trend.pace == TrendRow::Pace::calls &&
      (trend.first_progress == 0 || marks_rounds(image, trend)))
    return rise_by_calls(image, trend);
  // The site allocated in the first few calls of a range that went on, which is a warm-up.
  if (trend.pace == TrendRow::Pace::allocations && trend.family != ledger::FamilyId::none &&
      image.families[trend.family].calls > trend.early_calls.size())
    return std::nullopt;
  return rise_by_progress(image, trend);
}

}  // namespace gpumemtrace::report
