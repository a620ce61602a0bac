// The checks against sizes and counts.
#include "report/gate/checks.h"

#include <fmt/format.h>

#include "base/sizes.h"
#include "report/gate/wording.h"
#include "report/query/describe.h"
#include "report/query/figures.h"
#include "report/query/in_use.h"
#include "report/query/opaque_pools.h"
#include "report/query/patterns.h"
#include "report/query/site_keys.h"

namespace gpumemtrace::report {
namespace {

constexpr size_t most_blamed_leaks = 50;

std::string growth_line(const Growth* growth) {
  return blame_line(describe_rate(*growth) + " per call over " + count_of(growth->calls, "call"),
                    *growth);
}

// The blocks in use explain most peaks, but a buffer that a pool carves up counts whole.
Finding blaming_peak(Finding finding, const Device& device) {
  finding = blaming(std::move(finding), join_numbered(peak_in_use(device).holders), holding_line);
  return blaming(
      std::move(finding), join_numbered(pools_buffers_at_peak(device)), [](const Holding& it) {
        return fmt::format("{}, which \"{}\" carves up", holding_line(it), it.segment_of);
      });
}

// The regions that one pattern selects in one process.
struct Selection {
  std::optional<std::string> label;  // Of the highest that surely matches.
  int ordinal = 0;
  Reading sure;
  std::optional<Reading> possible;  // Of those that stand for ranges whose names are lost.
  bool has_own_row = false;         // The pattern is the whole name of a region.
};

Selection select_regions(const Evidence& from, const std::string& pattern) {
  Selection found;
  std::optional<PeakBounds> sure;
  const auto raise = [](std::optional<PeakBounds>& bounds, const PeakBounds& other) {
    bounds = higher_of(bounds.value_or(other), other);
  };
  std::optional<PeakBounds> possible;
  for_each_region_peak(from.report, [&](const RegionPeak& region) {
    if (matches_region(pattern, region.domain, region.path)) {
      if (!sure || region.bounds.least_bytes > sure->least_bytes) {
        found.label = region_label(region.domain, region.path);
        found.ordinal = region.ordinal;
      }
      raise(sure, region.bounds);
      found.has_own_row = pattern.find_first_of("*#") == pattern.npos;
    } else if (may_match_region(pattern, region.domain, region.path)) {
      raise(possible, {0, region.bounds.most_bytes});
    }
  });
  found.sure = from.region_peak(sure.value_or(PeakBounds()));
  if (possible && !found.has_own_row) found.possible = from.region_peak(*possible);
  return found;
}

Finding leaving_out_of_regions(Finding finding, const Report& report, const std::string& pattern) {
  uint64_t managed_bytes = 0;
  uint64_t pinned_bytes = 0;
  for (const Region& region : report.regions) {
    if ((!region.managed && !region.pinned) || !matches_region(pattern, region.domain, region.path))
      continue;
    managed_bytes = std::max(managed_bytes, region.managed.value_or(RegionUsage()).peak_bytes);
    pinned_bytes = std::max(pinned_bytes, region.pinned.value_or(RegionUsage()).peak_bytes);
  }
  return leaving_out(std::move(finding), managed_bytes, pinned_bytes);
}

Finding blind_to_pools(Finding finding, const Report& report, bool that_can_leak = false) {
  if (const std::string bytes = describe_opaque_bytes(report, that_can_leak); !bytes.empty())
    finding.message += "; this check cannot see inside " + bytes;
  return finding;
}

}  // namespace

Finding check_leaks(const Evidence& from, uint64_t budget_bytes) {
  const Report& report = from.report;
  Finding finding =
      blind_to_pools(judge("leak", "leaked", from.leaked(), budget_bytes), report, true);
  if (report.process.ended == Ending::exit && report.registered.live_bytes > 0) {
    finding.message += fmt::format("; this leaves out {} of host memory that is still registered",
                                   format_size(report.registered.live_bytes));
  }
  uint64_t unreturned_bytes = 0;
  for (const Holding& block : unreturned_blocks(report)) add_to(unreturned_bytes, block.bytes);
  if (unreturned_bytes > 0) {
    finding.message += fmt::format(
        "; this leaves out {} that custom pools never got back, which --fail-on unreturned checks",
        format_size(unreturned_bytes));
  }
  if (finding.outcome != Outcome::failed) return finding;

  finding.rules = rules_for(report, most_blamed_leaks);
  std::set<std::string> growing;
  for (const Growth& growth : report.growth) growing.insert(line_key(growth));
  const auto line_of = [&](const Holding& leak) {
    const std::string nature = growing.contains(line_key(leak)) ? "growing"
                               : leak.count == 1                ? "one-time"
                                                                : describe_count(leak);
    return blame_line(fmt::format("{} ({})", format_size(leak.bytes), nature), leak) +
           (leak.doubt.empty() ? "" : ". Unsure: " + leak.doubt);
  };
  return blaming(std::move(finding), join_numbered(report.leaks), line_of, most_blamed_leaks);
}

void check_peaks(const Evidence& from, uint64_t budget_bytes, std::vector<Finding>& into) {
  const Report& report = from.report;
  for (const Device& device : report.devices) {
    into.push_back(blaming_peak(judge(fmt::format("peak of GPU {}", device.ordinal), "peaked at",
                                      from.peak(device), budget_bytes),
                                device));
  }
  if (report.devices.empty())
    into.push_back(judge("peak", "peaked at", from.read(Figure::peak, 0), budget_bytes));
  into.back() = leaving_out(into.back(), report.managed.peak_bytes, report.pinned.peak_bytes);
  const auto refused = std::ranges::find_if(report.failures, [](const Failure& it) {
    return it.out_of_memory && (!it.recovered || it.kind != Kind::segment);
  });
  if (refused != report.failures.end() && fatal_shortage(report) == nullptr) {
    into.back().message += fmt::format("; a request for {} was refused, and the program went on",
                                       format_size(refused->bytes));
  }
}

std::optional<Finding> check_region(const Evidence& from, const RegionBudget& budget) {
  const Report& report = from.report;
  const std::string check = "region " + budget.pattern;
  const Selection found = select_regions(from, budget.pattern);
  Reading reading = found.sure;
  if (found.possible) reading.raise_to(*found.possible);
  const LeftOut left_out = report.left_out.value_or(LeftOut());
  if (left_out.regions > 0) {
    const std::string why =
        fmt::format("the report was too large for {}, which peaked at up to {}",
                    count_of(left_out.regions, "region"), format_size(left_out.region_peak_bytes));
    if (!found.label) return Finding{Outcome::cannot_vouch, check, why};
    if (!found.has_own_row || report.devices.size() > 1)
      reading.raise_to({0, left_out.region_peak_bytes, why});
  }
  if (!found.label && !found.possible && from.doubt(Figure::regions).empty()) return {};

  std::vector<Holding> holders;
  for (const Site& site : report.sites) {
    if (reading.at_least <= budget.max_peak_bytes || !found.label) break;
    if (((site.device == found.ordinal && counts_in_use(site)) ||
         is_hidden_from_regions(report, site)) &&
        is_within(*found.label, site))
      holders.push_back({site, site.peak_bytes});
  }
  std::ranges::stable_sort(holders, std::greater(), &Holding::bytes);
  const std::string subject =
      found.label ? fmt::format("{} on GPU {} peaked at", *found.label, found.ordinal)
                  : "it peaked at";
  return blaming(leaving_out_of_regions(
                     blind_to_pools(judge(check, subject, reading, budget.max_peak_bytes), report),
                     report, budget.pattern),
                 holders, [](const Holding& holder) { return "up to " + holding_line(holder); });
}

void check_growth(const Evidence& from, uint64_t budget_bytes, std::vector<Finding>& into) {
  const Report& report = from.report;
  const size_t before = into.size();
  const uint64_t unlisted_bytes = report.left_out.value_or(LeftOut()).growth_bytes_per_call;
  const auto read = [&](uint64_t listed_bytes) {
    Reading reading = from.read(Figure::growth, listed_bytes);
    add_to(listed_bytes, unlisted_bytes);
    reading.raise_to({0, listed_bytes,
                      fmt::format("the report was too large for sites that add {} per call in all",
                                  format_size(unlisted_bytes))});
    return reading;
  };
  for (const RegionGrowth& region : growth_by_region(report)) {
    const std::string check = region.label.empty() ? "growth" : "growth in " + region.label;
    into.push_back(blaming(
        blind_to_pools(
            judge(check, "each call adds", read(region.sure_bytes_per_call), budget_bytes), report),
        region.sites, growth_line));
  }
  std::vector<const Growth*> handles;
  for (const Growth& growth : report.growth) {
    if (growth.handles_per_call > 0 && is_programs_own(growth)) handles.push_back(&growth);
  }
  if (!handles.empty()) {
    const bool are_sized = std::ranges::all_of(handles, &Growth::bytes_per_call);
    into.push_back(
        blaming({Outcome::failed, "growth of handles",
                 are_sized ? "live handles keep rising, and so does the memory that they map"
                           : "live handles keep rising, which fails any budget since their memory "
                             "cannot be measured"},
                handles, growth_line));
  }
  if (into.size() > before) return;
  const Reading none = read(0);
  into.push_back(none.at_most == 0 ? Finding{Outcome::passed, "growth", "no site keeps rising"}
                                   : judge("growth", "each call adds", none, budget_bytes));
  into.back() = blind_to_pools(into.back(), report);
  for (const Growth& rise : report.set_up) {
    if (rise.bytes_per_call > budget_bytes)
      into.back().blame.push_back("Not counted, since it looks like set-up: " + growth_line(&rise));
  }
}

Finding check_handles(const Evidence& from, uint64_t budget) {
  std::vector<const HandleSite*> sites;
  for (const Handles& handles : from.report.handles) {
    for (const HandleSite& site : handles.sites) {
      if (site.live > 0 && is_programs_own(site)) sites.push_back(&site);
    }
  }
  std::ranges::stable_sort(sites, std::greater(), &HandleSite::live);
  return blaming(judge("handles", "live handles came to", from.handles(), budget, Unit::handles),
                 sites, [](const HandleSite* site) {
                   return blame_line(count_of(site->live, name_of(site->kind)), *site);
                 });
}

}  // namespace gpumemtrace::report
