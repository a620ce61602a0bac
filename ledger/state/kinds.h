// What the ledger counts, and the identifiers of its rows.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gpumemtrace::ledger {

// Row 0 of every table is blank, so `none` is safe to look up. The numbers in this file are part
// of the state file's format.
enum class StringId : uint32_t { none };
enum class ModuleId : uint32_t { none };
enum class TextFrameId : uint32_t { none };
enum class StackId : uint32_t { none };
enum class AccountId : uint32_t { none };
enum class RegionId : uint32_t { none };
enum class FamilyId : uint32_t { none };
enum class UseId : uint32_t { none };
enum class SiteId : uint32_t { none };
enum class TrendId : uint32_t { none };
enum class PoolId : uint32_t { none };
enum class ScopeId : uint32_t { none };
enum class ContextId : uint32_t { none };

template <class Id>
constexpr uint32_t index(Id id) {
  return static_cast<uint32_t>(id);
}

inline constexpr int no_device = -1;

// A handle is counted like a block of one byte.
enum class Kind : uint8_t {
  device,
  pitched,
  array,
  pool,
  graph,
  virtual_memory,
  pinned,
  managed,
  registered,
  static_variable,
  ballast,
  tensor,
  custom,
  context,
  stream,
  event,
  graph_exec,
  module,
  library,
  pool_handle,
  ipc_mapping,
};

inline constexpr auto kind_names = std::to_array<std::string_view>(
    {"device",  "pitched",    "array",      "pool",    "graph",   "virtual", "pinned",
     "managed", "registered", "static",     "ballast", "tensor",  "custom",  "context",
     "stream",  "event",      "graph_exec", "module",  "library", "pool",    "ipc_mapping"});

constexpr std::string_view name_of(Kind kind) { return kind_names[static_cast<size_t>(kind)]; }
constexpr bool is_handle(Kind kind) { return kind >= Kind::context; }
constexpr bool is_host_side(Kind kind) { return kind >= Kind::pinned && kind <= Kind::registered; }
constexpr bool can_leak(Kind kind) { return kind <= Kind::managed; }

// The kinds that make up a device's live bytes share one account.
constexpr Kind account_kind(Kind kind) { return kind < Kind::pinned ? Kind::device : kind; }

enum class Source : uint8_t { hooks, cupti };
enum class CuptiState : uint8_t { off, on, unavailable, yielded };
enum class PoolType : uint8_t { standard, created, graph };
inline constexpr std::array pool_type_names{"default", "created", "graph"};

// Set above what real programs reach. docs/limits.md says what happens past each.
namespace limits {
inline constexpr int devices = 128;
inline constexpr size_t name_bytes = 1024;
inline constexpr size_t path_bytes = 4096;
inline constexpr size_t string_bytes = size_t{128} << 20;
inline constexpr size_t stack_depth = 512;
// A static runtime's frames lie between the driver and the program, and are cut by name later.
inline constexpr size_t runtime_frames = 12;
// One stack has native frames and Python frames, each up to the depth.
inline constexpr size_t recorded_frames = 2 * stack_depth + runtime_frames;
inline constexpr size_t frames = size_t{8} << 20;
inline constexpr size_t modules = 16'000;
inline constexpr size_t sites = 200'000;
inline constexpr size_t trends = 50'000;
inline constexpr size_t regions = 30'000;
inline constexpr size_t regions_before_folding = 10'000;
inline constexpr size_t sites_before_folding = 50'000;
inline constexpr size_t nesting = 256;
inline constexpr size_t domains = 1024;
inline constexpr size_t open_process_ranges = 100'000;
inline constexpr size_t charged_process_ranges = 256;
inline constexpr size_t failures = 1024;
inline constexpr size_t pools = 4096;
inline constexpr size_t spans = 4096;
inline constexpr size_t notes = 4096;
}  // namespace limits

}  // namespace gpumemtrace::ledger
