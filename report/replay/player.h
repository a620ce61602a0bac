// Plays a device's steps to the model of the cache, once.
#pragma once

#include "report/replay/replay.h"

namespace gpumemtrace::report::caching {

inline constexpr uint64_t unlimited = UINT64_MAX;
inline constexpr uint64_t most_room_bytes = uint64_t{1} << 56;

struct Conditions {
  std::optional<Settings> settings;  // In place of the trace's own.
  uint64_t capacity_bytes = unlimited;
  Rules rules;
};

Replayed play_under(const CacheTrace& trace, int device, const Conditions& conditions);
// With the trace's own settings, and as short of memory as the run was.
Replayed play_as_traced(const CacheTrace& trace, int device, const Rules& rules);

}  // namespace gpumemtrace::report::caching
