// Two tests: one for levels that never fall, and one for levels that rise through noise.
#include "report/from_state/trend.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

namespace gpumemtrace::report {
namespace {

using Levels = std::span<const Level>;

constexpr size_t fewest_rises = 3;
// A buffer that follows the largest request so far also rises a few times.
constexpr size_t fewest_rises_of_a_buffer = 8;
constexpr size_t fewest_even_rises = 6;
constexpr size_t noise_windows = 8;
constexpr size_t fewest_noise_windows = 6;
constexpr double least_fit = 0.9;
constexpr double least_late_share = 0.4;

struct Rise {
  Level from;
  Level to;
  double pause = 0;  // Since the rise before.
};

double slope_of(Levels levels) {
  return (levels.back().bytes - levels.front().bytes) /
         (levels.back().place - levels.front().place);
}

std::vector<Rise> rises_in(Levels levels) {
  std::vector<Rise> rises;
  for (size_t at = 1; at < levels.size(); ++at) {
    if (levels[at].bytes <= levels[at - 1].bytes) continue;
    const double since = rises.empty() ? levels[at - 1].place : rises.back().to.place;
    rises.push_back({levels[at - 1], levels[at], levels[at].place - since});
  }
  return rises;
}

std::pair<double, double> shortest_and_longest_pause(const std::vector<Rise>& rises) {
  const auto [shortest, longest] = std::ranges::minmax(rises, {}, &Rise::pause);
  return {shortest.pause, longest.pause};
}

// A site has stopped when it has paused for clearly longer than it ever did while rising. The more
// its pauses differ, the longer the last one may be.
bool has_stopped(const std::vector<Rise>& rises, double end) {
  const auto [shortest, longest] = shortest_and_longest_pause(rises);
  return end - rises.back().to.place > 1.5 * longest + 2 * (longest - shortest);
}

// A container that doubles pauses for twice as long each time.
bool multiplies(const std::vector<Rise>& rises) {
  return rises.size() > fewest_rises &&
         std::all_of(rises.end() - fewest_rises, rises.end(),
                     [](const Rise& it) { return it.to.bytes >= 1.4 * it.from.bytes; });
}

// Whether the rises crowd into the start of the loop. A cache that fills at random never quite
// stops, but most of its rises come early. A leak's rises are centred on the middle of the loop.
// The fewer rises there are, the further they may be from that by chance.
bool rises_early(const std::vector<Rise>& rises, const Course& course) {
  double weights = 0;
  double squares = 0;
  double places = 0;
  const bool is_condensed = course.samples > course.levels.size();
  for (const Rise& rise : rises) {
    const double weight = course.recycles ? rise.to.bytes - rise.from.bytes : 1;
    weights += weight;
    squares += weight * weight;
    places += weight * (is_condensed ? (rise.from.place + rise.to.place) / 2 : rise.to.place);
  }
  const double count =
      course.recycles ? weights * weights / squares : static_cast<double>(course.samples);
  const double mean = (places / weights - course.start) / (course.end - course.start);
  return mean < 0.5 - std::clamp(2.8 / std::sqrt(12 * count), 0.1, 0.35);
}

// A line that makes much at first may still leak at an even pace afterwards.
bool rises_evenly(Levels levels, double end) {
  std::vector<Rise> rises = rises_in(levels);
  if (rises.size() <= fewest_even_rises) return false;
  const double tail = end - rises.back().to.place;
  // The first and the last pause are cut short by the ends of the levels.
  rises.pop_back();
  rises.erase(rises.begin());
  const auto [shortest, longest] = shortest_and_longest_pause(rises);
  const size_t middle = levels.size() / 2;
  return longest <= 1.5 * shortest && tail <= 1.5 * longest &&
         slope_of(levels.subspan(middle)) >= 0.8 * slope_of(levels.first(middle + 1));
}

// The level rose by about as much in every one of its calls.
bool rises_every_time(const std::vector<Rise>& rises, const Course& course) {
  const auto size_of = [](const Rise& it) { return it.to.bytes - it.from.bytes; };
  const auto [smallest, largest] = std::ranges::minmax(rises, {}, size_of);
  const auto [shortest, longest] = shortest_and_longest_pause(rises);
  return rises.size() + 1 == course.levels.size() && longest <= 1.25 * shortest &&
         size_of(largest) <= 1.25 * size_of(smallest);
}

// A cache takes a segment when a request is larger than any before, so its segments come ever more
// seldom or ever larger. Segments that pile up come at one pace.
bool piles_up(const Course& course, Levels levels) {
  const std::vector<Rise> rises = rises_in(levels);
  if (rises.size() <= fewest_even_rises || has_stopped(rises, course.end)) return false;
  const size_t middle = levels.size() / 2;
  const double change = slope_of(levels.subspan(middle)) / slope_of(levels.first(middle + 1));
  return change >= 0.8 && change <= 1.25 &&
         (rises_evenly(levels, course.end) ||
          (rises.size() >= 2 * fewest_rises_of_a_buffer && !rises_early(rises, course)));
}

bool rises_steadily(const Course& course, Levels after_warm_up) {
  if (course.is_cache) return piles_up(course, after_warm_up);
  // A level that fell during the warm-up does not count against a site.
  size_t first = course.levels.size() - 1;
  while (first > 0 && course.levels[first - 1].bytes <= course.levels[first].bytes) --first;
  const std::vector<Rise> rises = rises_in(Levels(course.levels).subspan(first));
  if (rises.size() < fewest_rises || has_stopped(rises, course.end)) return false;
  if (course.recycles && (multiplies(rises) || rises_every_time(rises, course))) return true;
  if (rises_in(after_warm_up).size() < fewest_rises) return false;
  if (course.recycles && rises.size() < fewest_rises_of_a_buffer) return false;
  return !rises_early(rises, course) || rises_evenly(after_warm_up, course.end);
}

// The lowest level in each of a few equal stretches, which takes a sawtooth out.
std::vector<Level> floors_of(Levels levels, double end) {
  const double start = levels.front().place;
  std::vector<Level> floors;
  std::optional<size_t> last_window;
  for (const Level level : levels) {
    // In a copy of a running process's state, a level may lie past the end.
    const double share = level.place < end ? (level.place - start) / (end - start) : 1;
    const auto window = std::min(noise_windows - 1, static_cast<size_t>(share * noise_windows));
    if (window != last_window) floors.push_back(level);
    if (level.bytes < floors.back().bytes) floors.back() = level;
    last_window = window;
  }
  return last_window >= noise_windows - 2 ? floors : std::vector<Level>();
}

// The slope of the least-squares line, if that explains nearly all of the movement.
double noisy_rise(Levels floors) {
  if (floors.size() < fewest_noise_windows) return 0;
  const size_t middle = floors.size() / 2;
  if (slope_of(floors.subspan(middle)) < least_late_share * slope_of(floors.first(middle + 1)))
    return 0;
  Level mean;
  for (const Level level : floors) {
    mean.place += level.place / static_cast<double>(floors.size());
    mean.bytes += level.bytes / static_cast<double>(floors.size());
  }
  double places_squared = 0;
  double bytes_squared = 0;
  double product = 0;
  for (const Level level : floors) {
    const double place = level.place - mean.place;
    const double bytes = level.bytes - mean.bytes;
    places_squared += place * place;
    bytes_squared += bytes * bytes;
    product += place * bytes;
  }
  const bool fits = product > 0 && product * product >= least_fit * places_squared * bytes_squared;
  return fits ? product / places_squared : 0;
}

}  // namespace

double rate_of_rise(const Course& course) {
  const Levels all = course.levels;
  if (all.size() <= fewest_rises || course.end <= course.start) return 0;
  // The levels after the warm-up begin with the one in force when it ended.
  const double warm_until = course.start + (course.end - course.start) / 4;
  size_t first = 0;
  while (first + 2 < all.size() && all[first + 1].place <= warm_until) ++first;
  const Levels late = all.subspan(first);
  if (std::ranges::is_sorted(late, {}, &Level::bytes)) {
    const double rise = rises_steadily(course, late) ? late.back().bytes - late.front().bytes : 0;
    return rise / (late.back().call - late.front().call);
  }
  if (course.is_cache) return 0;
  std::vector<Level> floors = floors_of(late, course.end);
  for (Level& floor : floors) floor.place = floor.call;
  return noisy_rise(floors);
}

}  // namespace gpumemtrace::report
