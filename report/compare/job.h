// The Job value: the reports of many processes as one. Members carry the names of their JSON
// fields, which docs/ci.md explains. Nothing here is a sum of peaks unless its name says so.
#pragma once

#include <set>
#include <span>
#include <unordered_map>
#include <variant>

#include "base/hash.h"
#include "report/compare/measured.h"
#include "report/query/origins_of.h"
#include "report/query/regions.h"
#include "report/query/wrappers.h"
#include "report/report.h"
#include "report/suppress/suppressions.h"

namespace gpumemtrace::report {

// One physical device, whatever ordinal each process knew it by.
struct Gpu {
  std::string uuid;
  std::string host;
  std::string name;
  uint64_t total_bytes = 0;
  std::vector<size_t> ranks;  // Indices into Job::ranks.
  uint64_t live_bytes = 0;
  uint64_t leaked_bytes = 0;
  // The processes may peak at different times, so the device's own peak lies between these two.
  uint64_t highest_peak_bytes = 0;
  uint64_t sum_of_peaks_bytes = 0;
};

// One line of code over all processes and devices.
struct JobSite : Origin {
  uint64_t processes = 0;
  uint64_t allocations = 0;
  uint64_t allocated_bytes = 0;
  uint64_t live_bytes = 0;
  uint64_t leaked_bytes = 0;
  uint64_t highest_peak_bytes = 0;     // In any one process.
  uint64_t highest_at_peak_bytes = 0;  // Its largest part in any one process's device peak.
  uint64_t in_use_bytes = 0;
  uint64_t highest_at_peak_in_use_bytes = 0;
};

// Blocks that their owner freed while another process had them mapped. The origin is the mapping's.
struct FreedWhileMapped : Origin {
  Origin block;
  uint64_t bytes = 0;
  uint64_t count = 0;
  uint64_t peak_bytes = 0;     // The most that was in that state at once.
  double longest_s = 0;        // From a free to the end of its mapping.
  std::vector<size_t> owners;  // Indices into Job::ranks.
  std::vector<size_t> peers;
};

struct Job {
  bool simulated = false;  // Any process was.
  bool complete = true;    // Every process's report was.
  std::vector<std::string> warnings;
  Totals totals;
  size_t highest_peak_index = 0;  // The worst rank, as an index into `ranks`.
  size_t most_leaked_index = 0;
  std::vector<Gpu> gpus;
  std::vector<Holding> leaks;  // Summed over processes, largest first.
  std::vector<SuppressionUse> suppressions;
  std::vector<Growth> growth;                        // Each site at its fastest in any one process.
  std::vector<JobSite> sites;                        // Highest peak first.
  std::vector<FreedWhileMapped> freed_while_mapped;  // Largest first.
  uint64_t unmatched_mappings = 0;                   // Those whose block is in none of the reports.

  // Never empty, and in order of rank. Each keeps what the gate needs: it has no timelines or
  // spans, and only its largest sites.
  std::vector<Report> ranks;
};

inline constexpr const char* mixed_ranks_warning = "The ranks do not belong together: ";

// The contents of a file that a command was given: one process's report, or a merged one.
using Document = std::variant<Report, Job>;

inline std::span<Report> processes_in(Document& document) {
  if (Job* job = std::get_if<Job>(&document)) return job->ranks;
  return {&std::get<Report>(document), 1};
}

// Builds a job one file at a time, so that the full reports are never all in memory.
class Merger {
 public:
  void add(Document document);  // Throws Error for a process that is already in.
  Job finish() &&;

 private:
  using SharedFrame = std::shared_ptr<const Frame>;

  const SharedFrame& shared(const SharedFrame& frame);
  void add_rank(Report report);
  void add_sites(const Report& report);
  size_t site_like(const Origin& origin);
  void share_frames(Origin& origin);

  Job job_;
  RegionNames region_names_;
  std::set<std::string> processes_;
  std::unordered_map<std::string, size_t> site_indices_;
  std::unordered_map<std::string, SharedFrame> frames_;
  // Each frame of the document that is being added, with the equal one in frames_. It is held so
  // that no other frame can take its address.
  Map<const void*, std::pair<SharedFrame, SharedFrame>> frames_of_document_;
};

// A single report becomes a job of one process.
Job as_job(Document document);

// Works out everything but `sites` from `ranks`, after those have changed.
void summarize(Job& job);

// Does for a job that has been read what infer_in_use() does for a report.
void infer_in_use(Job& job);

Reports reports_of(const Job& job);

// The patterns of all its processes.
Wrappers wrappers_of(const Job& job);

// Calls visit() for each origin that stands for one stack, in the job and in its ranks.
void for_each_site_of_job(auto& job, auto&& visit) {
  for (auto& site : job.sites) visit(site);
  for (auto& leak : job.leaks) visit(leak);
  for (auto& growth : job.growth) visit(growth);
  for (auto& freed : job.freed_while_mapped) visit(freed), visit(freed.block);
  for (auto& rank : job.ranks) for_each_site(rank, visit);
}

// Does for a job what name_sites() does for a report. A wrapper of one process is one of all.
void name_sites(Job& job, const Wrappers& more = {});

void suppress(Job& job, const Suppressions& suppressions);

// Why the figures may be too low, as in "is incomplete". Empty if there is no reason.
std::string doubt_about(const Job& job);

}  // namespace gpumemtrace::report
