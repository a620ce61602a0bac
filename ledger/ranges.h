// The ranges that are open now, and the regions that a thread's allocation is charged to.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "ledger/history.h"
#include "ledger/regions.h"

namespace gpumemtrace::ledger {

struct OpenRange {
  RegionId region;
  uint64_t start_ns;
  bool counted = true;  // False for a range that an overflow entry above it stands for.
  uint64_t key = 0;     // Not 0 for a range that no pop may close.
  size_t level = 0;     // How many ranges its path names before its own.
};

// One thread's pushed ranges. Each domain nests on its own, so a library's hide none of the user's.
struct ThreadRanges {
  struct Domain {
    StringId name;
    std::vector<OpenRange> open;
    uint64_t excess = 0;  // Pushes past the limit on nesting.
  };
  std::vector<Domain> domains;
  size_t open_count = 0;
};

class Ranges {
 public:
  Ranges(StateStore& store, Catalog& catalog, Regions& regions, History& history)
      : store_(store), catalog_(catalog), regions_(regions), history_(history) {}

  // Both return the range's depth from 0, as NVTX does. An unbalanced pop returns -1.
  int push(ThreadRanges& thread, StringId domain, std::string_view name, uint64_t time_ns);
  int pop(ThreadRanges& thread, StringId domain, uint64_t time_ns);
  void end_thread(ThreadRanges& thread, uint64_t time_ns);

  // A range that nests like a pushed one in the default domain, but that only its key closes. Pops
  // pass over it, so it can overlap the program's ranges in any way.
  RegionId open_own(ThreadRanges& thread, uint64_t key, std::string_view name, uint64_t time_ns);
  void close_own(ThreadRanges& thread, uint64_t key, uint64_t time_ns);

  // Ranges of the whole process. The id is never 0.
  uint64_t start(StringId domain, std::string_view name, uint64_t time_ns);
  void end(uint64_t id, uint64_t time_ns);

  // `thread` may be null, for one that has never had a range.
  ScopeId scope(const ThreadRanges* thread);

  // A scope's innermost regions. The first is the one that names the site.
  std::vector<RegionId> leaves(ScopeId scope) const;

  // From now on, entries and exits also note the process's resident memory.
  void measure_host_memory(uint64_t (*read_rss_bytes)()) { read_rss_bytes_ = read_rss_bytes; }

 private:
  void enter(const OpenRange& range);
  void leave(const OpenRange& range, uint64_t time_ns);
  void open(ThreadRanges& thread, ThreadRanges::Domain& domain, std::string_view name,
            uint64_t time_ns, uint64_t key);
  // Closes the innermost range that has this key, and returns its depth, or -1.
  int close(ThreadRanges& thread, ThreadRanges::Domain& domain, uint64_t key, uint64_t time_ns);
  ScopeId combined_scope(const ThreadRanges* thread);

  StateStore& store_;
  Catalog& catalog_;
  Regions& regions_;
  History& history_;
  uint64_t (*read_rss_bytes_)() = nullptr;
  std::vector<const ThreadRanges*> threads_with_ranges_;
  Map<uint64_t, OpenRange> started_;
  std::vector<std::pair<RegionId, size_t>> started_regions_;  // With their open calls.
  uint64_t last_range_id_ = 0;

  // A scope of one region has that region's number. Those of several follow all regions.
  std::map<std::vector<RegionId>, ScopeId> scope_ids_;
  std::vector<const std::vector<RegionId>*> scopes_;
  size_t scope_words_ = 0;
  std::vector<RegionId> scratch_;
};

}  // namespace gpumemtrace::ledger
