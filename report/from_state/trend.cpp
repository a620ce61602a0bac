// Two tests: one for levels that never fall, and one for levels that rise through noise.
#include "report/from_state/trend.h"

#include <algorithm>
#include <span>
#include <vector>

namespace gpumemtrace::report {
namespace {

using Step = ledger::TrendRow::Step;
using Steps = std::span<const Step>;

constexpr size_t fewest_rises = 3;
constexpr size_t fewest_noisy_steps = 6;
constexpr double least_fit = 0.9;
constexpr double least_late_share = 0.4;

double slope_of(Steps steps) {
  const Step first = steps.front();
  const Step last = steps.back();
  return (static_cast<double>(last.floor_bytes) - static_cast<double>(first.floor_bytes)) /
         static_cast<double>(last.call - first.call);
}

// A cache that fills by chance never quite stops, but it slows down.
bool slows_down(Steps steps) {
  const size_t middle = steps.size() / 2;
  return slope_of(steps.subspan(middle)) < least_late_share * slope_of(steps.first(middle + 1));
}

double steady_rise(Steps steps, uint64_t last_call, uint64_t calls) {
  size_t rises = 0;
  uint64_t rise_call = 0;
  uint64_t longest_pause = 0;
  for (size_t at = 1; at < steps.size(); ++at) {
    if (steps[at].floor_bytes == steps[at - 1].floor_bytes) continue;
    const uint64_t since = rises++ == 0 ? steps[at - 1].call : rise_call;
    rise_call = steps[at].call;
    longest_pause = std::max(longest_pause, rise_call - since);
  }
  // A site has levelled off when it has paused for clearly longer than it ever did while rising.
  if (rise_call == steps.back().call) rise_call = last_call;
  const bool has_stopped = calls - std::min(calls, rise_call) > longest_pause + longest_pause / 2;
  return rises < fewest_rises || has_stopped ? 0 : slope_of(steps);
}

// The slope of the least-squares line, if that explains nearly all of the movement.
double noisy_rise(Steps steps, uint64_t last_call, uint64_t calls) {
  if (steps.size() < fewest_noisy_steps || last_call < calls - calls / 8) return 0;
  const auto count = static_cast<double>(steps.size());
  double mean_call = 0;
  double mean_bytes = 0;
  for (const Step step : steps) {
    mean_call += static_cast<double>(step.call) / count;
    mean_bytes += static_cast<double>(step.floor_bytes) / count;
  }
  double calls_squared = 0;
  double bytes_squared = 0;
  double product = 0;
  for (const Step step : steps) {
    const double call = static_cast<double>(step.call) - mean_call;
    const double bytes = static_cast<double>(step.floor_bytes) - mean_bytes;
    calls_squared += call * call;
    bytes_squared += bytes * bytes;
    product += call * bytes;
  }
  const bool fits = product > 0 && product * product >= least_fit * calls_squared * bytes_squared;
  return fits ? product / calls_squared : 0;
}

}  // namespace

double rise_per_call(const ledger::TrendRow& trend, uint64_t calls) {
  std::vector<Step> steps;
  uint64_t after_call = std::max<uint64_t>(calls / 4, 1);
  for (const Step step : trend.steps) {
    if (step.call <= after_call) continue;
    steps.push_back(step);
    after_call = step.call;
  }
  if (steps.size() <= fewest_rises || slows_down(steps)) return 0;
  return std::ranges::is_sorted(steps, {}, &Step::floor_bytes)
             ? steady_rise(steps, trend.last_call, calls)
             : noisy_rise(steps, trend.last_call, calls);
}

}  // namespace gpumemtrace::report
