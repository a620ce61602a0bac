// The rows that keep the trace of a cache, for a replay. They are part of the state file's format.
#pragma once

#include "ledger/state/kinds.h"

namespace gpumemtrace::ledger {

// Past this the trace is given up. It bounds the state's size, and the time that a report takes.
inline constexpr size_t most_cache_rows = size_t{1} << 20;

struct CacheRow {
  enum class Type : uint8_t {
    action = 0,
    start = 1,  // Its size is the release.
    settings = 2,
    limit = 3,    // Its size is the share, in billionths.
    outside = 4,  // Its size is what the process now holds of the device outside the cache.
    lost = 5,     // Some of the trace is missing. No row follows.
  };
  static constexpr uint8_t last_action = 11;
  uint64_t address;
  uint64_t size_bytes;
  uint64_t stream;
  uint32_t pool_first;
  uint32_t pool_second;
  StringId text;
  int16_t device;
  Type type;
  uint8_t action : 7;  // An event::CacheAction::Type.
  uint8_t is_in_capture : 1;
};

static_assert(sizeof(CacheRow) == 40);

}  // namespace gpumemtrace::ledger
