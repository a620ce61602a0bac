// The checks and their wording.
#include "report/gate/checks.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/sizes.h"
#include "base/text.h"
#include "report/query/describe.h"
#include "report/query/figures.h"
#include "report/query/in_use.h"
#include "report/query/patterns.h"
#include "report/query/site_keys.h"

namespace gpumemtrace::report {
namespace {

constexpr size_t most_blamed = 5;
constexpr size_t most_blamed_leaks = 50;
constexpr size_t most_changes = 20;

Finding compare(const std::string& check, const std::string& subject, uint64_t amount,
                uint64_t budget, Unit unit = Unit::bytes) {
  if (amount <= budget) {
    return {Outcome::passed, check,
            fmt::format("{} {}, within the budget of {}", subject, format_amount(amount, unit),
                        format_amount(budget, unit))};
  }
  return {Outcome::failed, check,
          fmt::format("{} {}, which is {} over the budget of {}", subject,
                      unit == Unit::bytes ? format_exact_size(amount) : std::to_string(amount),
                      format_amount(amount - budget, unit), format_amount(budget, unit))};
}

std::string blame_line(const std::string& amount, const Origin& origin) {
  return fmt::format("{} from {}: {}", amount, describe_place_and_caller(origin),
                     describe_call(origin));
}

// Blames the first rows of a list that is sorted, largest first, if the finding is a failure.
template <class Row>
Finding blaming(Finding finding, const std::vector<Row>& rows, auto&& line_of,
                size_t most = most_blamed) {
  if (finding.outcome != Outcome::failed) return finding;
  const size_t shown = std::min(rows.size(), most);
  for (size_t at = 0; at < shown; ++at) finding.blame.push_back(line_of(rows[at]));
  if (shown < rows.size()) {
    finding.blame.push_back("... and " + count_of(rows.size() - shown, "more site"));
  }
  return finding;
}

std::string holding_line(const Holding& holding) {
  return blame_line(format_size(holding.bytes), holding);
}

std::string growth_line(const Growth* growth) {
  return blame_line(describe_rate(*growth) + " per call over " + count_of(growth->calls, "call"),
                    *growth);
}

Finding unknown_leaks(const Report& report, const std::string& check) {
  return {Outcome::cannot_vouch, check,
          report.process.ended == Ending::killed
              ? "the process was killed before it could free its memory"
              : "the process is still running"};
}

// A pool that announces offsets has blocks that are in no region's bytes in use.
bool is_hidden_from_regions(const Report& report, const Site& site) {
  const auto device = std::ranges::find(report.devices, site.device, &Device::ordinal);
  return site.unplaced && device != report.devices.end() &&
         std::ranges::any_of(device->allocators, [&](const Allocator& it) {
           return it.name == site.allocator && it.unplaced_blocks > 0;
         });
}

struct HiddenPeaks {
  uint64_t highest_bytes = 0;
  uint64_t sum_bytes = 0;
};

// The peaks of such blocks' sites, by the label of each region around them.
std::map<std::string, HiddenPeaks> hidden_peaks(const Report& report) {
  std::map<std::string, HiddenPeaks> peaks;
  for (const Site& site : report.sites) {
    if (!is_hidden_from_regions(report, site)) continue;
    for (RegionPath path = site.region; !path.empty(); path.pop_back()) {
      HiddenPeaks& in_region = peaks[region_label(site.domain, path)];
      in_region.highest_bytes = std::max(in_region.highest_bytes, site.peak_bytes);
      add_to(in_region.sum_bytes, site.peak_bytes);
    }
  }
  return peaks;
}

uint64_t with_tolerance(uint64_t amount, uint64_t tolerance_ppm) {
  const __uint128_t allowed = amount + __uint128_t{amount} * tolerance_ppm / 1'000'000;
  return static_cast<uint64_t>(std::min<__uint128_t>(allowed, UINT64_MAX));
}

}  // namespace

Finding check_leaks(const Report& report, uint64_t budget_bytes) {
  if (report.process.ended != Ending::exit) return unknown_leaks(report, "leak");
  uint64_t listed_bytes = 0;
  for (const Holding& leak : report.leaks) add_to(listed_bytes, leak.bytes);
  Finding finding =
      compare("leak", "leaked", std::max(report.totals.leaked_bytes, listed_bytes), budget_bytes);
  if (finding.outcome == Outcome::passed) return finding;

  const std::vector<Holding> leaks = join_numbered(report.leaks);
  finding.rules = rules_for(report, most_blamed_leaks);
  std::set<std::string> growing;
  for (const Growth& growth : report.growth) growing.insert(line_key(growth));
  const auto line_of = [&](const Holding& leak) {
    const std::string nature = growing.contains(line_key(leak)) ? "growing"
                               : leak.count == 1                ? "one-time"
                                                                : count_of(leak.count, "block");
    return blame_line(fmt::format("{} ({})", format_size(leak.bytes), nature), leak) +
           (leak.doubt.empty() ? "" : ". Unsure: " + leak.doubt);
  };
  return blaming(std::move(finding), leaks, line_of, most_blamed_leaks);
}

void check_peaks(const Report& report, uint64_t budget_bytes, std::vector<Finding>& into) {
  for (const Device& device : report.devices) {
    const Peak& peak = peak_in_use(device);
    into.push_back(blaming(compare(fmt::format("peak of GPU {}", device.ordinal), "peaked at",
                                   device.peak_bytes, budget_bytes),
                           join_numbered(peak.holders), holding_line));
  }
  if (report.devices.empty()) into.push_back(compare("peak", "peaked at", 0, budget_bytes));
}

std::optional<Finding> check_region(const Report& report, const RegionBudget& budget) {
  const std::string check = "region " + budget.pattern;
  std::optional<std::string> label;
  int ordinal = 0;
  uint64_t peak_bytes = 0;
  uint64_t most_possible_bytes = 0;
  auto hidden = hidden_peaks(report);
  for_each_region_peak(report, [&](const auto& domain, const auto& path, int device,
                                   uint64_t bytes) {
    const bool may_matter = !label || bytes > peak_bytes || !hidden.empty();
    if (!may_matter || !matches_region(budget.pattern, domain, path)) return;
    const HiddenPeaks more = hidden.empty() ? HiddenPeaks() : hidden[region_label(domain, path)];
    most_possible_bytes = std::max(most_possible_bytes, bytes + more.sum_bytes);
    bytes = std::max(bytes, more.highest_bytes);
    if (label && bytes <= peak_bytes) return;
    label = region_label(domain, path);
    ordinal = device;
    peak_bytes = bytes;
  });
  if (peak_bytes <= budget.max_peak_bytes && most_possible_bytes > budget.max_peak_bytes) {
    return Finding{
        Outcome::cannot_vouch, check,
        fmt::format("it peaked at between {} and {}, since a pool's blocks lie in no known memory",
                    format_size(peak_bytes), format_size(most_possible_bytes))};
  }
  const LeftOut left_out = report.left_out.value_or(LeftOut());
  if (left_out.regions > 0 && peak_bytes <= budget.max_peak_bytes &&
      (!label || left_out.region_peak_bytes > budget.max_peak_bytes)) {
    return Finding{
        Outcome::cannot_vouch, check,
        fmt::format("the report was too large for {}, which peaked at up to {}",
                    count_of(left_out.regions, "region"), format_size(left_out.region_peak_bytes))};
  }
  if (!label) return {};
  std::vector<Holding> holders;
  for (const Site& site : report.sites) {
    if (((site.device == ordinal && counts_in_use(site)) || is_hidden_from_regions(report, site)) &&
        is_within(*label, site))
      holders.push_back({site, site.peak_bytes});
  }
  std::ranges::stable_sort(holders, std::greater(), &Holding::bytes);
  return blaming(compare(check, fmt::format("{} on GPU {} peaked at", *label, ordinal), peak_bytes,
                         budget.max_peak_bytes),
                 holders, [](const Holding& holder) { return "up to " + holding_line(holder); });
}

void check_growth(const Report& report, uint64_t budget_bytes, std::vector<Finding>& into) {
  const size_t before = into.size();
  uint64_t fastest_bytes = 0;
  for (const RegionGrowth& region : growth_by_region(report)) {
    fastest_bytes = std::max(fastest_bytes, region.bytes_per_call);
    const std::string check = region.label.empty() ? "growth" : "growth in " + region.label;
    into.push_back(blaming(compare(check, "each call adds", region.bytes_per_call, budget_bytes),
                           region.sites, growth_line));
  }
  const uint64_t unlisted_bytes = report.left_out.value_or(LeftOut()).growth_bytes_per_call;
  if (fastest_bytes <= budget_bytes && unlisted_bytes > budget_bytes - fastest_bytes) {
    into.push_back({Outcome::cannot_vouch, "growth",
                    fmt::format("the report was too large for sites that add {} per call in all",
                                format_size(unlisted_bytes))});
  }
  std::vector<const Growth*> handles;
  for (const Growth& growth : report.growth) {
    if (growth.handles_per_call > 0) handles.push_back(&growth);
  }
  if (!handles.empty()) {
    into.push_back(blaming({Outcome::failed, "growth of handles",
                            "live handles keep rising, and no size bounds what they hold"},
                           handles, growth_line));
  }
  if (into.size() == before) into.push_back({Outcome::passed, "growth", "no site keeps rising"});
}

Finding check_handles(const Report& report, uint64_t budget) {
  std::vector<const HandleSite*> sites;
  for (const Handles& handles : report.handles) {
    for (const HandleSite& site : handles.sites) {
      if (site.live > 0 && is_programs_own(site)) sites.push_back(&site);
    }
  }
  std::ranges::stable_sort(sites, std::greater(), &HandleSite::live);
  return blaming(
      compare("handles", "live handles came to", live_handles(report), budget, Unit::handles),
      sites, [](const HandleSite* site) {
        return blame_line(count_of(site->live, name_of(site->kind)), *site);
      });
}

void check_baseline(const Report& report, const Job& baseline, uint64_t tolerance_ppm,
                    std::vector<Finding>& into) {
  const auto same_rank = [&](const Report& old) { return old.process.rank == report.process.rank; };
  const bool has_rank = std::ranges::any_of(baseline.ranks, same_rank);
  Figures before;
  Figures after;
  for (const Report& old : baseline.ranks) {
    if (!has_rank || same_rank(old)) before.raise_to(old);
  }
  after.raise_to(report);
  Figures::make_comparable(before, after);
  // A region that the baseline lacks may only have been renamed, and the device's peak covers it.
  for (const auto& [name, value] : after.region_peaks) {
    if (!before.region_peaks.contains(name)) continue;
    before.whole["peak of " + name] = before.region_peaks[name];
    after.whole["peak of " + name] = value;
  }
  const size_t first = into.size();
  if (report.process.ended != Ending::exit) into.push_back(unknown_leaks(report, "baseline"));
  if (report.left_out || std::ranges::any_of(baseline.ranks, [&](const Report& old) {
        return old.left_out && (!has_rank || same_rank(old));
      })) {
    into.push_back({Outcome::cannot_vouch, "baseline",
                    "one of the reports was too large for all its regions and sites"});
  }
  for (const auto& [name, value] : after.whole) {
    const Unit unit = unit_of(name);
    const uint64_t old_value = before.whole[name];
    Finding finding =
        compare("baseline " + name, fmt::format("went from {} to", format_amount(old_value, unit)),
                value, with_tolerance(old_value, tolerance_ppm), unit);
    if (finding.outcome == Outcome::failed) into.push_back(std::move(finding));
  }
  if (into.size() == first) {
    into.push_back({Outcome::passed, "baseline",
                    fmt::format("no figure rose by more than {}%",
                                static_cast<double>(tolerance_ppm) / 10'000)});
  }
}

Finding describe_changes(const Diff& changes, const std::vector<Finding>& findings) {
  Finding listing{
      Outcome::passed, "baseline sites",
      fmt::format("{} changed, {} did not", changes.sites.size(), changes.unchanged_sites),
      changes.warnings};
  for (const Finding& finding : findings) {
    if (finding.check.starts_with("baseline")) {
      listing.outcome = std::max(listing.outcome, finding.outcome);
    }
  }
  for (size_t at = 0; at < std::min(changes.sites.size(), most_changes); ++at) {
    const SiteChange& site = changes.sites[at];
    listing.blame.push_back(
        blame_line(fmt::format("{}: {} {}", name_of(site.status), format_change(site.headline),
                               site.headline.name),
                   site));
  }
  return listing;
}

}  // namespace gpumemtrace::report
