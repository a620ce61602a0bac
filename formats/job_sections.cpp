// What a person reads of a job, and of the difference between two.
#include <fmt/format.h>

#include <algorithm>

#include "base/sizes.h"
#include "base/text.h"
#include "formats/sections.h"
#include "report/compare/freed_while_mapped.h"
#include "report/query/describe.h"
#include "report/query/figures.h"
#include "report/query/naming.h"
#include "report/query/regions.h"
#include "report/summary/terminal_text.h"
#include "report/suppress/suppressions.h"

namespace gpumemtrace::formats {
namespace {

using namespace report;

Section table_of(std::vector<std::string> heading) { return {.rows = {std::move(heading)}}; }

std::string with_call(const std::string& place, const Origin& origin) {
  return fmt::format("{} ({})", place, labelled(call_of(origin), origin));
}

// A row for each site, which ends with its cells_of(). Where rows would read the same, each has its
// region too, unless the rows stand for many regions.
template <class Row>
Section site_table(std::vector<std::string> heading, const std::vector<const Row*>& sites,
                   auto&& cells_of) {
  Section section = table_of(std::move(heading));
  const std::vector<const Origin*> listed = first_origins(sites, most_section_rows + 1);
  std::map<std::pair<std::string, std::vector<std::string>>, std::vector<size_t>> alike;
  for (size_t at = 0; at < sites.size(); ++at) {
    const Origin& site = *sites[at];
    std::vector<std::string>& row = section.rows.emplace_back(cells_of(*sites[at]));
    if (at >= listed.size()) continue;
    const std::string place = describe_place(site);
    row.insert(row.begin(), with_call(place, site));
    std::vector<std::string>& sequels = section.sequels[at + 1] = callers_among(site, listed);
    if (const std::string whole = describe_place_and_caller(site);
        sequels.empty() && whole != place)
      sequels.push_back(whole.substr(place.size() + 1));
    alike[{row.front(), sequels}].push_back(at);
  }
  for (const auto& [text, rows] : alike) {
    for (const size_t at : rows) {
      const Origin& site = *sites[at];
      if (rows.size() > 1 && !site.region.empty() && !std::is_same_v<Row, SiteChange>)
        section.sequels[at + 1].push_back("in " + region_label(site.domain, site.region));
    }
  }
  return section;
}

template <class Row>
std::vector<const Row*> rows_where(const std::vector<Row>& rows, auto&& is_wanted) {
  std::vector<const Row*> found;
  for (const Row& row : rows) {
    if (is_wanted(row)) found.push_back(&row);
  }
  return found;
}

constexpr auto every_row = [](const Origin&) { return true; };

Section overview(const Job& job) {
  const Report& highest = job.ranks[job.highest_peak_index];
  const Report& leakiest = job.ranks[job.most_leaked_index];
  const bool is_one = job.ranks.size() == 1;
  Section section{fmt::format(
      "gpumemtrace: {} ({}{})", fit(printable(join(highest.process.command, " ")), 50),
      is_one ? describe(highest.process) : fmt::format("{} processes", job.ranks.size()),
      job.simulated ? ", simulated GPU" : "")};
  const std::string doubt = doubt_about(job);
  if (job.totals.leaked_bytes > 0) {
    section.notes.push_back(describe(job.totals));
    if (!is_one) {
      section.notes.push_back(fmt::format("Most leaked: {}, by {}.",
                                          format_size(leakiest.totals.leaked_bytes),
                                          describe(leakiest.process)));
    }
  } else if (doubt.empty()) {
    section.notes.emplace_back("No leaks.");
  }
  if (!doubt.empty()) section.notes.push_back("This run " + doubt + ".");
  section.notes.push_back(fmt::format("Highest peak: {}{}.",
                                      format_size(highest_peak_bytes(highest)),
                                      is_one ? "" : ", in " + describe(highest.process)));
  for (const std::string& warning : job.warnings) section.notes.push_back("Warning: " + warning);
  for (const Report& report : job.ranks) {
    const Failure* failure = fatal_failure(report);
    if (failure == nullptr) continue;
    section.notes.push_back(fmt::format("Out of memory in {}: {} asked for by {}.",
                                        describe(report.process), format_size(failure->bytes),
                                        with_call(describe_place_and_caller(*failure), *failure)));
    break;
  }
  return section;
}

Section processes(const Job& job) {
  Reports order = reports_of(job);
  std::ranges::stable_sort(order, std::greater(),
                           [](const Report* report) { return highest_peak_bytes(*report); });
  Section section = table_of({"Process", "Device peak", "Pinned peak", "Leaked", "Live handles"});
  for (const Report* report : order) {
    section.rows.push_back(
        {describe(report->process), format_size(highest_peak_bytes(*report)),
         format_size(report->pinned.peak_bytes),
         report->process.ended == Ending::exit ? format_size(report->totals.leaked_bytes) : "?",
         std::to_string(live_handles(*report))});
  }
  return section;
}

Section mappings(const Job& job) {
  Section section =
      table_of({"Process that maps others' memory", "Most mappings", "Peak", "Still mapped"});
  for (const Report& report : job.ranks) {
    for (const Handles& it : report.handles) {
      if (!it.mapped) continue;
      section.rows.push_back(
          {describe(report.process), std::to_string(it.peak),
           describe_mapped(it.mapped->peak_bytes, *it.mapped),
           it.live > 0 ? describe_mapped(it.mapped->live_bytes, *it.mapped) : format_size(0)});
    }
  }
  return section;
}

Section freed_while_mapped(const Job& job) {
  constexpr size_t most_listed = 10;
  const std::vector<FreedWhileMapped>& rows = job.freed_while_mapped;
  Section section{freed_while_mapped_title};
  for (size_t at = 0; at < std::min(rows.size(), most_listed); ++at)
    section.notes.push_back(describe(rows[at], job));
  if (rows.size() > most_listed)
    section.notes.push_back("... and " + count_of(rows.size() - most_listed, "more site"));
  return section;
}

Section gpus(const Job& job) {
  Section section = table_of({"GPU", "Processes", "Peak", "Capacity"});
  bool is_shared = false;
  for (const Gpu& gpu : job.gpus) {
    std::string peak = format_size(gpu.highest_peak_bytes);
    if (gpu.sum_of_peaks_bytes > gpu.highest_peak_bytes) {
      peak += " to " + format_size(gpu.sum_of_peaks_bytes);
      is_shared = true;
    }
    section.rows.push_back({gpu.host + ' ' + (gpu.uuid.empty() ? "(no UUID)" : gpu.uuid),
                            std::to_string(gpu.ranks.size()), peak,
                            gpu.total_bytes ? format_size(gpu.total_bytes) : "?"});
  }
  if (is_shared) {
    section.notes.emplace_back(
        "A shared GPU's peak lies between its processes' highest peak and the sum of their peaks.");
  }
  return section;
}

Section regions(const Job& job) {
  std::map<std::string, uint64_t> highest;
  for (const Report& report : job.ranks) {
    for_each_region_peak(report, [&](const RegionPeak& it) {
      uint64_t& bytes = highest[without_numbers(region_label(it.domain, it.path))];
      bytes = std::max(bytes, it.bytes);
    });
  }
  std::vector<std::pair<std::string, uint64_t>> peaks(highest.begin(), highest.end());
  std::ranges::stable_sort(peaks, std::greater(), [](const auto& peak) { return peak.second; });
  Section section = table_of({"Region", "Highest peak"});
  for (const auto& [name, bytes] : peaks) section.rows.push_back({name, format_size(bytes)});
  return section;
}

}  // namespace

Sections sections_of(const Job& job) {
  const Section leaks = site_table(
      {"Leak", "Bytes", "Blocks"}, rows_where(job.leaks, every_row), [](const Holding& it) {
        return std::vector{format_size(it.bytes), std::to_string(it.count)};
      });
  const Section growth = site_table(
      {"Growth", "Per call", "Calls"}, rows_where(job.growth, every_row), [](const Growth& it) {
        return std::vector{describe_rate(it), std::to_string(it.calls)};
      });
  const Section sites = site_table(
      {"Site", "Highest peak", "Allocated", "Processes"},
      rows_where(job.sites, [](const JobSite& it) { return !it.carved; }), [](const JobSite& it) {
        return std::vector{format_size(it.highest_peak_bytes), format_size(it.allocated_bytes),
                           std::to_string(it.processes)};
      });
  Sections all{overview(job), processes(job), gpus(job),    leaks,
               growth,        mappings(job),  regions(job), sites};
  if (!job.freed_while_mapped.empty()) all.insert(all.begin() + 1, freed_while_mapped(job));
  if (!job.suppressions.empty()) all.push_back({"Suppressions"});
  for (const SuppressionUse& use : job.suppressions) all.back().notes.push_back(describe(use));
  return all;
}

Sections ranking_of(const Job& job) {
  const auto is_a_call = [](const JobSite& it) {
    return it.kind != Kind::static_variable && it.kind != Kind::ballast;
  };
  Section sites = site_table({"Site", "Calls", "Allocated", "Peak", "Live"},
                             rows_where(job.sites, is_a_call), [](const JobSite& it) {
                               return std::vector{
                                   std::to_string(it.allocations), format_size(it.allocated_bytes),
                                   format_size(it.highest_peak_bytes), format_size(it.live_bytes)};
                             });
  if (job.ranks.size() > 1)
    sites.notes.emplace_back(
        "A peak is the highest in any one process. The other figures are sums over all.");
  return {overview(job), sites};
}

Sections sections_of(const Diff& diff) {
  const auto row = [](const std::string& name, const FigureChange& change) {
    return std::vector{name, format_amount(change.before, change.unit),
                       format_amount(change.after, change.unit), format_change(change)};
  };
  Sections all{{fmt::format("gpumemtrace: {} changed, {} did not",
                            count_of(diff.sites.size(), "site"), diff.unchanged_sites),
                diff.warnings},
               table_of({"Figure", "Old", "New", "Change"})};
  for (const FigureChange& figure : diff.figures)
    all.back().rows.push_back(row(figure.name, figure));
  for (const Change status : {Change::added, Change::grown, Change::shrunk, Change::gone}) {
    const auto sites =
        rows_where(diff.sites, [&](const SiteChange& it) { return it.status == status; });
    if (sites.empty()) continue;
    all.push_back(site_table(
        {fmt::format("Sites: {}", name_of(status)), "Figure", "Old", "New", "Change"}, sites,
        [&](const SiteChange& it) { return row(it.headline.name, it.headline); }));
  }
  return all;
}

}  // namespace gpumemtrace::formats
