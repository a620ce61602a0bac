// The state file's format: a header, and tables of plain rows that refer to each other by index.
// Any change to a size, an offset or a meaning here needs a new state_version.
#pragma once

#include <array>
#include <cstdint>

#include "base/libraries.h"
#include "ledger/state/kinds.h"

namespace gpumemtrace::ledger {

inline constexpr std::array<char, 8> state_magic = {'G', 'P', 'U', 'M', 'E', 'M', 'S', 'T'};
inline constexpr uint32_t state_version = 1;

// All times are nanoseconds since Summary::started_unix_ns.

struct ModuleRow {
  StringId path;
  StringId build_id;
};

// A module and an address in its file. Module 0 means an absolute address.
struct FrameRow {
  static constexpr uint32_t text_module = 0xFFFF;  // `offset` is then a TextFrameId.
  uint64_t offset : 48;
  uint64_t module : 16;
};

// An interpreter's frame, which has no address.
struct TextFrameRow {
  StringId function;
  StringId file;
  uint32_t line;
};

struct StackRow {
  uint32_t first_frame;
  uint16_t depth;
  Owner owner;
};

using OwnerBytes = std::array<uint64_t, owner_count>;

// One total that has a peak of its own: a device's bytes, pinned bytes, live streams...
struct AccountRow {
  uint64_t live_bytes;
  uint64_t peak_bytes;
  uint64_t allocations;
  uint64_t frees;
  uint64_t idle_bytes;  // Held by the driver's pools.
  uint64_t peak_reserved_bytes;
  uint64_t peak_serial;  // Counts new peaks. See SiteRow::at_peak_serial.
  uint64_t peak_ns;
  uint64_t lowest_open_peak_bytes;  // No open region's device_peak_bytes is below this.
  uint64_t last_event_ns;
  OwnerBytes owner_bytes;
  SiteId peak_site;
  uint32_t first_bucket;  // 0: no timeline.
  uint32_t current_bucket;
  uint32_t bucket_shift;  // A bucket is 2^bucket_shift ns wide.
  int32_t device;
  Kind kind;
  uint8_t has_late_events;
  uint8_t peak_inexact;
};

inline constexpr uint32_t timeline_buckets = 512;
struct BucketRow {
  uint64_t peak_bytes;
  OwnerBytes owner_bytes;
};

struct DeviceRow {
  uint64_t total_bytes;
  uint64_t limit_bytes;
  uint64_t context_bytes;  // An estimate. 0: unknown.
  uint64_t framework_reserved_bytes;
  // The moment at which the device, when asked, had the most in use.
  uint64_t balance_ns;
  uint64_t balance_used_bytes;
  uint64_t balance_tracked_bytes;
  uint64_t balance_idle_bytes;
  uint64_t balance_context_bytes;
  StringId uuid;
  StringId name;
  int32_t ordinal;
};

struct RegionRow {
  uint64_t calls;
  uint64_t elapsed_ns;  // Exit times less entry times: add the present once per open call.
  uint64_t rss_before_bytes;
  uint64_t rss_after_bytes;
  RegionId parent;
  StringId domain;
  StringId name;
  FamilyId family;
  UseId first_use;
  uint32_t use_count;
  uint32_t open_calls;
  uint32_t open_index;  // Its place in the writer's list of open regions.
};

// Regions whose paths differ only in their numbers, such as "step 1" and "step 2".
struct FamilyRow {
  uint64_t calls;
};

// One region's share of one account.
struct UseRow {
  uint64_t allocated_bytes;
  uint64_t live_bytes;
  uint64_t peak_bytes;
  uint64_t device_peak_bytes;
  uint64_t before_bytes;
  uint64_t after_bytes;
  RegionId region;
  AccountId account;
  UseId parent;  // The parent region's share of the same account.
  UseId next;    // The same region's share of another account.
};

struct SpanRow {
  uint64_t start_ns;
  uint64_t end_ns;
  RegionId region;
};

struct SiteRow {
  uint64_t live_bytes;
  uint64_t live_count;
  uint64_t peak_bytes;
  uint64_t allocations;
  uint64_t allocated_bytes;
  uint64_t reclaimed_bytes;  // Ended with their context, and never freed.
  uint64_t reclaimed_count;
  // Saved just before the site first changes after a peak, which keeps every event O(1). While
  // the serial differs from the account's, the site still holds what it held at the peak.
  uint64_t at_peak_serial;
  uint64_t at_peak_bytes;
  uint64_t at_peak_count;
  AccountId account;
  StackId stack;
  RegionId region;
  TrendId trend;
  StringId api;
  StringId name;
  uint32_t first_leaf;  // With leaf_count, the writer's list of the regions that it charges.
  uint16_t leaf_count;
  int16_t device;
  Kind kind;
  Source source;
  Owner owner;
  uint8_t estimated;
  uint8_t cached;
};

inline bool is_segment(const SiteRow& site) {
  return site.cached && account_kind(site.kind) == Kind::device;
}

// Live bytes of one stack across the calls of one family of regions, or, outside any region,
// across its own allocations. Each step keeps the lowest level seen at the start of a call.
inline constexpr uint32_t trend_steps = 16;
struct TrendRow {
  struct Step {
    uint64_t floor_bytes;
    uint64_t call;  // From 1. 0: the site did not allocate during this step.
  };
  uint64_t live_bytes;
  uint64_t peak_bytes;
  uint64_t last_call;
  uint64_t first_ns;
  uint64_t last_ns;
  uint64_t account_allocations;  // As of the latest allocation here.
  SiteId site;                   // The first of the sites that share this trend.
  FamilyId family;
  uint32_t step_shift;  // A step is 2^step_shift calls wide.
  std::array<Step, trend_steps> steps;
};

struct PoolRow {
  uint64_t used_bytes;
  uint64_t peak_used_bytes;
  uint64_t reserved_bytes;
  uint64_t peak_reserved_bytes;
  uint64_t release_threshold_bytes;
  uint64_t trims;
  AccountId account;
  PoolType type;
  uint8_t destroyed;
};

struct FailureRow {
  struct Holder {
    uint64_t bytes;
    uint64_t count;
    SiteId site;
  };
  uint64_t bytes;
  uint64_t count;
  uint64_t time_ns;
  uint64_t live_bytes;
  uint64_t free_bytes;
  uint64_t total_bytes;  // 0: the device was not asked.
  uint64_t tensor_bytes;
  uint64_t framework_reserved_bytes;
  uint64_t account_allocations;  // More than this later on means that the program recovered.
  std::array<Holder, 8> holders;
  std::array<PoolRow, 4> pools;
  SiteId site;
  StringId error;
  uint8_t is_free;
  uint8_t out_of_memory;
};

struct NoteRow {
  // A reader passes over a type that it does not know, so adding one needs no new version.
  enum class Type : uint32_t {
    warning,
    argument,
    no_bypass,          // Nothing showed that the program bypassed the hooks. It has no text.
    unwatched_runtime,  // The path of a module whose static runtime may have hidden late frees.
    stopped_early,      // Recording ended before the exit handlers ran. It has no text.
  };
  StringId text;
  Type type;
};

// The facts that there is one of.
struct Summary {
  // Odd while an event is being applied, so that a reader can tell whether its copy is whole.
  uint64_t sequence;
  uint64_t started_unix_ns;
  uint64_t latest_ns;
  int64_t pid;
  int64_t rank;  // -1: none.
  uint64_t cupti_records;
  uint64_t cupti_confirmed;
  uint64_t cupti_added;
  uint64_t cupti_dropped;
  uint32_t stack_depth;  // Stacks are recorded deeper, to allow for the runtime's own frames.
  StringId host;
  StringId job;
  StringId cupti_reason;
  StringId framework;
  CuptiState cupti_state;
  uint8_t simulated;
  uint8_t incomplete;
  uint8_t exited;
  uint8_t abandoned;  // The file could not grow, and the process went on in memory alone.
};

template <template <class> class Table>
struct Tables {
  Table<char> strings;
  Table<ModuleRow> modules;
  Table<FrameRow> frames;
  Table<TextFrameRow> text_frames;
  Table<StackRow> stacks;
  Table<AccountRow> accounts;
  Table<BucketRow> buckets;
  Table<DeviceRow> devices;
  Table<RegionRow> regions;
  Table<FamilyRow> families;
  Table<UseRow> uses;
  Table<SpanRow> spans;
  Table<SiteRow> sites;
  Table<TrendRow> trends;
  Table<PoolRow> pools;
  Table<FailureRow> failures;
  Table<NoteRow> notes;

  // Calls visit(table, most rows) in the order of the header's directory. Tables that have
  // overflow entries keep room for them past their limit.
  void for_each(auto&& visit) {
    visit(strings, limits::string_bytes);
    visit(modules, limits::modules);
    visit(frames, limits::frames);
    visit(text_frames, 4 * limits::sites);
    visit(stacks, limits::sites);
    visit(accounts, 8 * limits::devices);
    visit(buckets, 1 + 2 * limits::devices * timeline_buckets);
    visit(devices, 1 + limits::devices);
    visit(regions, 2 * limits::regions);
    visit(families, 2 * limits::regions);
    visit(uses, 64 * limits::regions);
    visit(spans, limits::spans);
    visit(sites, limits::sites + 16'384);
    visit(trends, limits::trends);
    visit(pools, limits::pools);
    visit(failures, limits::failures + 16'384);
    visit(notes, limits::notes);
  }
};
inline constexpr size_t table_count = 17;

// A table grows by doubling, so it lies in a few pieces of the file.
struct TableEntry {
  struct Extent {
    uint64_t offset_bytes;
    uint64_t size_bytes;
  };
  uint64_t rows;
  uint64_t extent_count;
  std::array<Extent, 24> extents;
};

struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t header_bytes;
  Summary summary;
  std::array<TableEntry, table_count> tables;
};

}  // namespace gpumemtrace::ledger
