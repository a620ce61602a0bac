// The rows that say what a framework's memory is for. They are part of the state file's format.
#pragma once

#include <array>

#include "ledger/state/kinds.h"

namespace gpumemtrace::ledger {

// What a tensor is. Reports call this its kind.
enum class Use : uint8_t {
  other = 0,
  parameter = 1,
  buffer = 2,
  gradient = 3,
  optimizer = 4,
  activation = 5,
  temporary = 6,
};
inline constexpr std::array use_names{"other",     "parameter",  "buffer",   "gradient",
                                      "optimizer", "activation", "temporary"};
using BytesByUse = std::array<uint64_t, use_names.size()>;

enum class Phase : uint8_t { none = 0, forward = 1, backward = 2, optimizer = 3 };
inline constexpr std::array phase_names{"", "forward", "backward", "optimizer"};

// What keeps a tensor alive that the program has no more use for.
enum class Keeper : uint8_t { none = 0, cycle = 1, exception = 2 };

constexpr bool is_known(Use use) { return index(use) < use_names.size(); }
constexpr bool is_known(Phase phase) { return index(phase) < phase_names.size(); }
constexpr bool is_known(Keeper keeper) { return keeper <= Keeper::exception; }

// One of a model's modules. It is called a part here, since a module is also a shared library.
struct PartRow {
  StringId type;
  StringId name;
  PartId parent;  // Its index is lower. Until the part is named, this is the part that called it.
  uint32_t is_named;
};

// A piece is a tensor or a segment. It has a row while it is live, and afterwards if it was live at
// the peak or at the latest failure. Each device counts the events of its pieces, and a *tick* is
// one value of that count.
struct PieceRow {
  enum class Type : uint8_t {
    none = 0,
    tensor = 1,
    segment = 2,
    mapping = 3,
    pinned = 4,
    paged = 5,  // A block of managed memory that is an optimizer's state.
  };
  uint64_t address;
  uint64_t size_bytes;
  uint64_t born_tick;
  uint64_t died_tick;    // 0: it is live.
  uint64_t asked_bytes;  // Of pinned memory, the size of the tensor in it. 0: not known.
  SiteId site;
  PartId part;
  Type type;
  Use use;
  Use expected_use;  // What the earlier tensors of the same origin turned out to be.
  Phase phase;
  Keeper keeper;
};

struct MomentRow {
  uint64_t tick;  // 0: there has been no such moment.
  uint64_t time_ns;
  uint64_t step;  // The one under way, from 1.
  uint64_t step_start_tick;
  uint64_t device_bytes;
  uint64_t tensor_bytes;
  Phase phase;
  uint8_t is_checked;  // The model's tensors have been given their kinds since this moment.

  bool has(const PieceRow& piece) const {
    return piece.born_tick <= tick && (piece.died_tick == 0 || piece.died_tick > tick);
  }
};

// The tensors' bytes at the fullest moment within a stretch of ticks.
struct LevelRow {
  uint64_t tick;
  uint64_t time_ns;
  uint64_t step;
  uint64_t total_bytes;
  BytesByUse bytes;
};
inline constexpr uint32_t level_rows = 512;

// One device's tensors.
struct TensorsRow {
  uint64_t ticks;
  uint64_t step_start_tick;
  uint64_t earlier_failure_tick;
  uint64_t streams;       // Those that have a cache of their own.
  uint64_t stream_bytes;  // In all those caches but the largest.
  MomentRow peak;
  MomentRow failure;  // The latest.
  uint32_t first_level;
  uint32_t level_shift;  // A level stands for 2^level_shift ticks.
  int32_t device;
};

static_assert(sizeof(PartRow) == 16 && sizeof(PieceRow) == 56 && sizeof(LevelRow) == 88);
static_assert(sizeof(TensorsRow) == 168);

}  // namespace gpumemtrace::ledger
