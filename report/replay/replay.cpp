// Replays each way in which the allocator may act, and searches for the capacity that they need.
#include "report/replay/replay.h"

#include "report/replay/player.h"

namespace gpumemtrace::report {
namespace caching {
namespace {

constexpr uint64_t unit_bytes = small_segment_bytes;  // A need is a multiple of this.

void add_once(std::vector<Rules>& ways, const Rules& rules) {
  if (std::ranges::find(ways, rules) == ways.end()) ways.push_back(rules);
}

// Lists what the trace does not state. Rules that cannot bear on this replay keep their defaults.
std::vector<Rules> unstated_ways(const CacheTrace& trace, const DeviceTrace& traced,
                                 const std::optional<Settings>& given) {
  using enum Rules::Ties;
  std::vector<Settings> settings = trace.settings();
  if (given) settings.push_back(*given);
  const bool has_ranges = std::ranges::any_of(settings, &Settings::is_expandable);
  const bool spare_ranges = has_ranges && traced.refusals > 0;
  const bool collects =
      std::ranges::any_of(settings, [](auto& it) { return it.collection_threshold > 0; });
  std::vector<Rules> ways;
  for (const uint32_t known : {216, 215, 213, 212, 211}) {
    const uint32_t release = traced.release != 0 ? traced.release : known;
    const Capture strictest =
        std::max(traced.least_doubt, release < 213 ? Capture::beside_a_pool : Capture::maybe);
    for (const unsigned choice : {0, 1, 2, 3}) {
      add_once(ways, {.ties = release >= 213   ? oldest
                              : release == 212 ? oldest_block
                                               : lowest,
                      .new_ranges_are_lower = !spare_ranges || choice % 2 == 0,
                      .reserves_in_vain = spare_ranges && release < 215,
                      .collects_in_capture = collects && release < 216,
                      .captured_from = choice < 2 ? strictest : Capture::yes});
    }
  }
  return ways;
}

// The run can only have followed rules that give the most of its addresses.
std::vector<Rules> possible_ways(const CacheTrace& trace, int device,
                                 const std::optional<Settings>& given) {
  std::vector<Rules> ways = unstated_ways(trace, trace.of(device), given);
  if (ways.size() == 1) return ways;
  uint64_t most = 0;
  for (const Rules& rules : std::exchange(ways, {})) {
    const uint64_t same = play_as_traced(trace, device, rules).same_addresses;
    if (same > most) ways.clear();
    if (same >= most) ways.push_back(rules);
    most = std::max(most, same);
  }
  return ways;
}

// Another run would have other addresses, so where those break ties, any segment may win.
std::vector<Rules> ways_of_another_run(const CacheTrace& trace, int device,
                                       const std::optional<Settings>& given) {
  std::vector<Rules> ways = possible_ways(trace, device, given);
  for (Rules rules : std::vector(ways)) {
    if (rules.ties != Rules::Ties::lowest) continue;
    for (const Rules::Ties ties : {Rules::Ties::oldest, Rules::Ties::newest}) {
      rules.ties = ties;
      add_once(ways, rules);
    }
  }
  return ways;
}

std::optional<Settings> settings_from(const CacheSettingsText& text) {
  if (!text) return {};
  Settings settings;
  settings.apply(*text);
  return settings;
}

uint64_t search_capacity(const CacheTrace& trace, int device, Conditions conditions) {
  conditions.capacity_bytes = most_room_bytes;
  const Replayed roomy = play_under(trace, device, conditions);
  if (!roomy.fits) return UINT64_MAX;
  Replayed latest;
  const auto fits = [&](uint64_t units) {
    conditions.capacity_bytes = units * unit_bytes;
    return (latest = play_under(trace, device, conditions)).fits;
  };
  const auto units_of = [](const Replayed& it) {
    return round_up(it.peak_with_outside_bytes, unit_bytes) / unit_bytes;
  };
  uint64_t high = units_of(roomy);
  for (uint64_t more = high / 16 + 1; !fits(high); more *= 2)
    high = std::min(high + more, most_room_bytes / unit_bytes);
  const uint64_t enough = high;
  // A capacity may fit by luck below one that does not, so the search comes down in strides, which
  // are as short as the trace's length allows. All capacities down to a replay's peak act alike.
  constexpr uint64_t affordable_steps = 8'000'000;
  const uint64_t strides =
      std::clamp<uint64_t>(affordable_steps / (trace.of(device).steps.size() + 1), 8, 2048);
  uint64_t low = 0;
  while (high > 1 && low == 0) {
    const uint64_t top = latest.is_limited ? high : std::clamp<uint64_t>(units_of(latest), 1, high);
    const uint64_t next = std::min(top - 1, high - high / strides - 1);
    high = top;
    if (next > 0) (fits(next) ? high : low) = next;
    if (next == 0) break;
  }
  while (high - low > 1) {
    const uint64_t middle = low + (high - low) / 2;
    (fits(middle) ? high : low) = middle;
  }
  // An expandable segment's addresses shrink with the device, so a stride may have gone too far.
  while (high < enough && !fits(high)) high = std::min(high + high / 1024 + 1, enough);
  return high * unit_bytes;
}

}  // namespace
}  // namespace caching

Replayed replay(const CacheTrace& trace, int device, const CacheSettingsText& settings,
                uint64_t capacity_bytes) {
  using namespace caching;
  const auto given = settings_from(settings);
  if (!given && capacity_bytes == unlimited)
    return play_as_traced(trace, device, possible_ways(trace, device, {}).front());
  std::optional<Replayed> worst;
  bool may_fit = false;
  bool collected_in_capture = false;
  for (const Rules& rules : ways_of_another_run(trace, device, given)) {
    const Replayed it = play_under(trace, device, {given, capacity_bytes, rules});
    if (!worst || (worst->fits && !it.fits)) worst = it;
    may_fit |= it.fits;
    collected_in_capture |= it.collected_in_capture;
  }
  worst->may_fit = may_fit;
  worst->collected_in_capture = collected_in_capture;
  return *worst;
}

NeededCapacity needed_capacity(const CacheTrace& trace, int device,
                               const CacheSettingsText& settings) {
  using namespace caching;
  const auto given = settings_from(settings);
  NeededCapacity needed;
  for (const Rules& rules : ways_of_another_run(trace, device, given)) {
    const auto fits = [&](uint64_t capacity_bytes) {
      return play_under(trace, device, {given, capacity_bytes, rules}).fits;
    };
    // A way whose need lies between the earlier ones is not worth a search.
    if (needed.bytes > 0 && fits(needed.bytes) && !fits(needed.least_bytes - unit_bytes)) continue;
    const uint64_t found_bytes =
        search_capacity(trace, device, {.settings = given, .rules = rules});
    needed = {std::min(needed.least_bytes, found_bytes), std::max(needed.bytes, found_bytes)};
  }
  return needed;
}

}  // namespace gpumemtrace::report
