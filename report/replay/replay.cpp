// Plays a device's steps to the model of the cache, and searches for the capacity that they need.
#include "report/replay/replay.h"

#include "base/sizes.h"

namespace gpumemtrace::report {
namespace caching {
namespace {

constexpr uint64_t unlimited = UINT64_MAX;
constexpr uint64_t unit_bytes = small_segment_bytes;  // A need is a multiple of this.
constexpr uint64_t most_room_bytes = uint64_t{1} << 56;

struct Conditions {
  std::optional<Settings> settings;  // In place of the trace's own.
  uint64_t capacity_bytes = unlimited;
  Rules rules;
};

class Player {
 public:
  Player(const CacheTrace& trace, int device, const Conditions& conditions)
      : trace_(trace),
        device_(trace.of(device)),
        conditions_(conditions),
        cache_(device_.arenas, device_.pools(), device_.slots + 1, conditions.rules,
               1'000'000 + 500 * (device_.steps.size() + device_.slots)) {}

  // The room may be less than the capacity, which alone bears on the memory fraction.
  Replayed play(uint64_t room_bytes) {
    room_bytes_ = cache_.room_bytes = std::min(room_bytes, most_room_bytes);
    cache_.settings = conditions_.settings.value_or(trace_.settings().front());
    set_fraction(cache_.settings.fraction);
    set_range();
    result_.fits = result_.may_fit =
        start() && std::ranges::all_of(device_.steps, [&](auto& it) { return take(it); });
    result_.collected_in_capture = cache_.collected_in_capture && device_.may_have_graphs;
    result_.is_limited = cache_.limit_bytes != unlimited;
    return result_;
  }

 private:
  // Other settings would have made other segments, so then only the blocks are kept.
  bool start() {
    const bool keeps_segments = cache_.settings == trace_.settings().front();
    for (const HeldSegment& held : device_.held) {
      if (keeps_segments) {
        cache_.hold(held);
      } else if (!std::ranges::all_of(held.blocks, [&](auto& it) { return allocate(it); })) {
        return false;
      }
      if (cache_.reserved_bytes() > most_room_bytes) return false;
    }
    if (cache_.reserved_bytes() > room_bytes_) {
      // A private pool's users are not counted yet.
      for (uint32_t pool = 1; pool < device_.pools(); ++pool) cache_.add_users(pool, 1);
      cache_.empty(0);
      for (uint32_t pool = 1; pool < device_.pools(); ++pool) cache_.add_users(pool, -1);
    }
    return has_room();
  }

  void set_fraction(double fraction) {
    const uint64_t capacity_bytes = conditions_.capacity_bytes;
    const bool is_replaced = capacity_bytes != unlimited && !device_.has_outside;
    // PyTorch collects garbage only under a fraction, so asking for that implies one.
    const bool is_implied = conditions_.settings && conditions_.settings->collection_threshold > 0;
    const uint64_t whole_bytes = capacity_bytes != unlimited ? capacity_bytes : device_.total_bytes;
    if (is_replaced) {
      cache_.limit_bytes = fraction < 1 || is_implied ? capacity_bytes : unlimited;
    } else if (fraction < 1 && whole_bytes > 0) {
      cache_.limit_bytes = static_cast<uint64_t>(
          fraction * static_cast<double>(std::min(whole_bytes, most_room_bytes)));
    } else {
      cache_.limit_bytes = unlimited;
    }
  }

  // An expandable segment has addresses for the whole device and an eighth more.
  void set_range() {
    uint64_t total_bytes = std::max(device_.total_bytes, device_.least_total_bytes);
    if (total_bytes == 0) return;
    if (const uint64_t capacity_bytes = conditions_.capacity_bytes; capacity_bytes != unlimited) {
      total_bytes =
          device_.has_outside ? device_.unusable_bytes : minus_or_zero(total_bytes, capacity_bytes);
      add_to(total_bytes, capacity_bytes);
    }
    total_bytes = std::min(total_bytes, most_room_bytes);
    cache_.range_bytes = total_bytes + total_bytes / 8;
  }

  bool has_room() {
    const uint64_t held_bytes = cache_.reserved_bytes() + outside_bytes_;
    result_.peak_reserved_bytes = std::max(result_.peak_reserved_bytes, cache_.reserved_bytes());
    result_.peak_with_outside_bytes = std::max(result_.peak_with_outside_bytes, held_bytes);
    return held_bytes <= room_bytes_;
  }

  bool allocate(const Request& request) {
    const bool is_served = cache_.allocate(request);
    if (!is_served) result_.refused_bytes = request.size_bytes;
    return has_room() && is_served;
  }

  bool take(const Step& step) {
    switch (step.type) {
      case Step::Type::allocate:
        if (!allocate(step)) return false;
        ++result_.served_requests;
        result_.same_addresses += cache_.address_of(step.slot) == step.traced_address ? 1 : 0;
        break;
      case Step::Type::defer: cache_.defer(step.slot); break;
      case Step::Type::free: cache_.free(step.slot); break;
      case Step::Type::refusal:
        if (device_.failure && &step == &device_.steps[*device_.failure])
          return allocate({device_.slots, step.arena, step.size_bytes, 0, step.capture});
        cache_.refuse(step);
        break;
      case Step::Type::outside:
        outside_bytes_ = step.size_bytes;
        cache_.room_bytes = minus_or_zero(room_bytes_, outside_bytes_);
        return has_room();
      case Step::Type::fraction: set_fraction(static_cast<double>(step.size_bytes) / 1e9); break;
      case Step::Type::empty:
        if (step.slot == 0) cache_.unpin();
        cache_.empty(step.slot, step.capture == Capture::yes);
        break;
      case Step::Type::retain: cache_.add_users(step.slot, 1); break;
      case Step::Type::release: cache_.add_users(step.slot, -1); break;
      case Step::Type::settings:
        if (!conditions_.settings) cache_.settings = trace_.settings()[step.slot];
        break;
    }
    return true;
  }

  const CacheTrace& trace_;
  const DeviceTrace& device_;
  const Conditions& conditions_;
  Cache cache_;
  Replayed result_;
  uint64_t room_bytes_ = 0;
  uint64_t outside_bytes_ = 0;
};

Replayed play_under(const CacheTrace& trace, int device, const Conditions& conditions) {
  return Player(trace, device, conditions).play(conditions.capacity_bytes);
}

// A cache that ran short had room for its peak, and none for the segments that it was denied.
Replayed play_as_traced(const CacheTrace& trace, int device, const Rules& rules) {
  const Conditions conditions{.rules = rules};
  const DeviceTrace& traced = trace.of(device);
  if (traced.ran_short && !traced.has_outside) {
    const Replayed confined = Player(trace, device, conditions).play(traced.peak_reserved_bytes);
    if (confined.fits) return confined;
  }
  return play_under(trace, device, conditions);
}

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
  // The addresses of an expandable segment shrink with the device, so the stride may have gone too
  // far.
  while (high < units_of(roomy) && !fits(high)) high += high / 1024 + 1;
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
