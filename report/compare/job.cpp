// A job's totals, GPUs, leaks and growth, from its ranks.
#include "report/compare/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <span>

#include "base/sizes.h"
#include "base/text.h"
#include "report/compare/freed_while_mapped.h"
#include "report/compare/launches.h"
#include "report/query/describe.h"
#include "report/query/in_use.h"
#include "report/query/naming.h"
#include "report/query/site_keys.h"
#include "report/suppress/suppressions.h"

namespace gpumemtrace::report {
namespace {

std::vector<Gpu> gpus_of(const std::vector<Report>& ranks) {
  std::vector<Gpu> gpus;
  std::map<std::string, size_t> places;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const Report& report = ranks[rank];
    for (const Device& device : report.devices) {
      const auto [place, is_new] = places.try_emplace(gpu_key(report, device), gpus.size());
      if (is_new)
        gpus.push_back({device.uuid, report.process.host, device.name, device.total_bytes});
      Gpu& gpu = gpus[place->second];
      gpu.ranks.push_back(rank);
      add_to(gpu.live_bytes, device.live_bytes);
      add_to(gpu.leaked_bytes, device.leaked_bytes);
      add_to(gpu.sum_of_peaks_bytes, device.peak_bytes);
      gpu.highest_peak_bytes = std::max(gpu.highest_peak_bytes, device.peak_bytes);
    }
  }
  return gpus;
}

// One row for each line of code, over all ranks and devices.
template <class Row>
std::vector<Row> joined(const std::vector<Report>& ranks, std::vector<Row> Report::*list,
                        auto&& join_into) {
  std::vector<Row> rows;
  std::unordered_map<std::string, size_t> places;
  for (const Report& report : ranks) {
    for (const Row& row : report.*list) {
      const auto [place, is_new] = places.try_emplace(line_key(row), rows.size());
      if (is_new) rows.push_back(row);
      Row& sum = rows[place->second];
      if (!is_new) join_into(sum, row);
      fold_differing_numbers(sum, row);
      sum.device.reset();
    }
  }
  return rows;
}

std::pair<uint64_t, double> rate(const Growth& growth) {
  return {growth.bytes_per_call, growth.handles_per_call};
}

std::vector<std::string> warnings_of(const std::vector<Report>& ranks) {
  std::map<std::string, std::vector<const Process*>> sources;
  std::vector<std::string> warnings;
  std::optional<int64_t> last_rank;
  for (const Report& report : ranks) {
    const Process& process = report.process;
    for (const std::string& warning : report.warnings) sources[warning].push_back(&process);
    if (process.ended != Ending::exit) {
      sources["It had not exited, so its leaks are not known."].push_back(&process);
    }
    if (last_rank && process.rank && *process.rank > *last_rank && *process.rank - 1 > *last_rank) {
      warnings.push_back(
          fmt::format("There is no report between ranks {} and {}.", *last_rank, *process.rank));
    }
    last_rank = process.rank;
  }
  std::vector<const Process*> all;
  all.reserve(ranks.size());
  for (const Report& report : ranks) all.push_back(&report.process);
  if (const std::string doubt = doubt_about_jobs(all); !doubt.empty())
    warnings.push_back(mixed_ranks_warning + doubt + '.');
  for (const auto& [warning, processes] : sources) {
    warnings.push_back(fmt::format(
        "{}: {}", describe_with_others(*processes.front(), processes.size() - 1), warning));
  }
  return warnings;
}

size_t index_of_highest(const std::vector<Report>& ranks, auto&& figure) {
  return static_cast<size_t>(std::ranges::max_element(ranks, {}, figure) - ranks.begin());
}

}  // namespace

void summarize(Job& job) {
  job = {.sites = std::move(job.sites), .ranks = std::move(job.ranks)};
  for (const Report& report : job.ranks) {
    job.simulated = job.simulated || report.simulated;
    job.complete = job.complete && report.complete;
    add_to(job.totals.leaked_bytes, report.totals.leaked_bytes);
    add_to(job.totals.leaked_allocations, report.totals.leaked_allocations);
    for (const SuppressionUse& use : report.suppressions) add_use(job.suppressions, use);
  }
  job.warnings = warnings_of(job.ranks);
  job.highest_peak_index = index_of_highest(job.ranks, highest_peak_bytes);
  job.most_leaked_index =
      index_of_highest(job.ranks, [](const Report& report) { return report.totals.leaked_bytes; });
  job.gpus = gpus_of(job.ranks);
  job.leaks = joined(job.ranks, &Report::leaks, add_holding);
  std::ranges::stable_sort(job.leaks, std::greater(), &Holding::bytes);
  job.growth = joined(job.ranks, &Report::growth, [](Growth& fastest, const Growth& growth) {
    if (rate(growth) > rate(fastest)) fastest = growth;
  });
  std::ranges::stable_sort(job.growth, std::greater(), rate);
  match_mappings(job);
}

void infer_in_use(Job& job) {
  bool any_framework = false;
  bool has_allocators = false;
  for (Report& report : job.ranks) {
    any_framework = any_framework || has_framework(report);
    for (const Device& device : report.devices)
      has_allocators = has_allocators || !device.allocators.empty();
    infer_in_use(report);
  }
  for (JobSite& site : has_allocators ? std::span<JobSite>() : job.sites) {
    site.carved = any_framework && site.kind == Kind::segment;
    site.unplaced = site.kind == Kind::custom;
    if (!counts_in_use(site) && !is_host_side(site.kind)) continue;
    site.in_use_bytes = site.live_bytes;
    site.highest_at_peak_in_use_bytes = site.highest_at_peak_bytes;
  }
}

Reports reports_of(const Job& job) {
  Reports reports;
  for (const Report& report : job.ranks) reports.push_back(&report);
  return reports;
}

Wrappers wrappers_of(const Job& job) {
  Wrappers all;
  for (const Report& report : job.ranks) add_wrappers(all, report.wrappers);
  return all;
}

void name_sites(Job& job, const Wrappers& more) {
  Wrappers all = wrappers_of(job);
  add_wrappers(all, more);
  WrapperMarker marker(all);
  std::vector<Origin*> origins;
  for_each_site_of_job(job, [&](Origin& origin) {
    marker.mark(origin.stack);
    origins.push_back(&origin);
  });
  for (Report& report : job.ranks) {
    report.wrappers = all;
    for_each_bare_stack(report, [&](Stack& stack) { marker.mark(stack); });
  }
  tell_apart(origins);
}

void suppress(Job& job, const Suppressions& suppressions) {
  for (Report& report : job.ranks) suppress(report, suppressions);
  summarize(job);
}

std::string doubt_about(const Job& job) {
  if (!job.complete) return "is incomplete";
  if (std::ranges::none_of(job.ranks, traced_something)) return "traced nothing";
  const auto exited = [](const Report& report) {
    return report.process.ended == Ending::exit || report.process.is_snapshot;
  };
  return std::ranges::all_of(job.ranks, exited) ? "" : "has a process that did not exit";
}

}  // namespace gpumemtrace::report
