// The trace of a caching allocator, with which its work can be done again under other settings.
// These events refer to no others. docs/replay.md describes them.
#pragma once

#include <string_view>

#include "ledger/events/declaring.h"
#include "ledger/state/kinds.h"

namespace gpumemtrace::ledger {

// Names segments that a cache keeps for certain requests. Zeros stand for all its other segments.
struct PrivatePool {
  uint64_t first = 0;
  uint64_t second = 0;
  bool operator==(const PrivatePool&) const = default;
  GPUMEMTRACE_FIELDS(first, second)
};
inline constexpr PrivatePool unknown_pool{UINT64_MAX, UINT64_MAX};

template <class Event>
concept CacheEvent = Event::number >= 110 && Event::number < 120;

namespace event {

// Every action of the cache follows. Any actions before this event describe what it already held.
struct CacheTraceStart {
  std::string_view cache;
  // The oldest release whose cache acts as this one does, such as 213 for 2.13. 0 if not known.
  uint32_t release = 0;
  GPUMEMTRACE_EVENT(110, cache, release)
};

// Some facts could not be observed, so their absence from the trace means nothing.
struct CacheUnknown {
  enum class Facts : uint8_t {
    actions = 0,  // The whole trace is missing, or cannot be trusted.
    calls = 1,    // CacheLimit, and the actions that are the program's calls.
    settings = 2,
    earlier_settings = 3,  // The trace starts with the settings that the cache had at its end.
  };
  friend constexpr bool is_known(Facts facts) { return facts <= Facts::earlier_settings; }

  std::string_view cache;
  Facts facts = Facts::actions;
  std::string_view reason;
  GPUMEMTRACE_EVENT(111, cache, facts, reason)
};

struct CacheAction {
  enum class Type : uint8_t {
    allocation = 0,  // A block's size is always the one that was asked for.
    free_requested = 1,
    free_completed = 2,  // No stream uses the block any more, so it can be given out again.
    segment_allocated = 3,
    segment_freed = 4,
    segment_mapped = 5,  // A segment that can grow has gained this range.
    segment_unmapped = 6,
    refusal = 7,  // Its size is the rounded one.
    // The rest are the program's calls.
    stream_use = 8,      // The stream uses the block at the address, whose free must wait for it.
    emptying = 9,        // The pool's unused segments are to be freed. No device means all.
    pool_retained = 10,  // A private pool keeps its segments until it has been released as often.
    pool_released = 11,
  };
  friend constexpr bool is_known(Type type) { return type <= Type::pool_released; }

  std::string_view cache;
  Type type = Type::allocation;
  int device = no_device;
  uint64_t address = 0;
  uint64_t size_bytes = 0;
  uint64_t stream = 0;
  PrivatePool pool;
  uint64_t free_bytes = 0;  // What the device had free at a refusal.
  // The cache would not have emptied itself for this. It is stated only where the release is known.
  bool is_in_capture = false;
  GPUMEMTRACE_EVENT(112, cache, type, device, address, size_bytes, stream, pool, free_bytes,
                    is_in_capture)
};

// The cache is given these settings, in its own notation. It starts with its defaults.
struct CacheSettings {
  std::string_view cache;
  std::string_view text;
  GPUMEMTRACE_EVENT(113, cache, text)
};

// The cache may take only this share of the device.
struct CacheLimit {
  std::string_view cache;
  int device = no_device;
  uint64_t billionths = 0;
  GPUMEMTRACE_EVENT(114, cache, device, billionths)
};

}  // namespace event
}  // namespace gpumemtrace::ledger
