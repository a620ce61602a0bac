// The check against an earlier run.
#include <fmt/format.h>

#include "report/gate/checks.h"
#include "report/gate/wording.h"
#include "report/query/describe.h"

namespace gpumemtrace::report {
namespace {

constexpr size_t most_changes = 20;

uint64_t with_tolerance(uint64_t amount, uint64_t tolerance_ppm) {
  const __uint128_t allowed = amount + __uint128_t{amount} * tolerance_ppm / 1'000'000;
  return static_cast<uint64_t>(std::min<__uint128_t>(allowed, UINT64_MAX));
}

Reports counterparts(const Job& baseline, const Process& process) {
  Reports reports;
  for (const Report& old : baseline.ranks) reports.push_back(&old);
  const auto narrow = [&](auto&& is_alike) {
    if (std::ranges::any_of(reports, is_alike)) std::erase_if(reports, std::not_fn(is_alike));
  };
  narrow([&](const Report* old) { return old->process.rank == process.rank; });
  narrow([](const Report* old) { return traced_something(*old); });
  narrow([&](const Report* old) { return old->process.command == process.command; });
  return reports;
}

Finding judge_pair(const FigurePair& pair, uint64_t tolerance_ppm) {
  const Reading& old = pair.before.reading;
  const std::string check = "baseline " + pair.name;
  const std::string subject =
      fmt::format("went from {} to", format_amount(pair.before.value, pair.unit));
  Finding finding = judge(check, subject, pair.after.reading,
                          with_tolerance(old.at_least, tolerance_ppm), pair.unit);
  if (finding.outcome != Outcome::failed || old.at_least == old.at_most) return finding;
  finding = judge(check, subject, pair.after.reading, with_tolerance(old.at_most, tolerance_ppm),
                  pair.unit);
  if (finding.outcome == Outcome::failed) return finding;
  return {Outcome::cannot_vouch, check,
          fmt::format("it is {}, and the baseline's is not known exactly: {}",
                      format_amount(pair.after.value, pair.unit), old.doubt)};
}

}  // namespace

void check_baseline(const Evidence& from, const Job& baseline, uint64_t tolerance_ppm,
                    std::vector<Finding>& into) {
  const Report& report = from.report;
  const Reports old = counterparts(baseline, report.process);
  const size_t first = into.size();
  std::set<std::string> doubts;
  const auto add_doubt = [&](const std::string& why) {
    if (!why.empty() && doubts.insert(why).second)
      into.push_back({Outcome::cannot_vouch, "baseline", why});
  };
  // Two snapshots are compared on what a snapshot has, which leaves out leaks.
  const bool are_snapshots = report.process.is_snapshot && old.front()->process.is_snapshot;
  if (!are_snapshots) add_doubt(from.why_unfinished());
  if (report.process.is_snapshot != old.front()->process.is_snapshot)
    return add_doubt("a snapshot and a run's own report do not measure the same things");
  if (report.left_out ||
      std::ranges::any_of(old, [](auto* it) { return it->left_out.has_value(); }))
    add_doubt("one of the reports was too large for all its regions and sites");
  const bool had_regions = std::ranges::any_of(old, [](auto* it) { return !it->regions.empty(); });
  if (had_regions) add_doubt(from.doubt(Figure::regions));
  if (had_regions && has_doubt(report, ledger::Cause::ranges_full))
    add_doubt("a limit on ranges was reached, so some cannot be compared by their names");

  for (const FigurePair& pair : pair_figures(old, {&report})) {
    // A region that the baseline lacks may only have been renamed, and the device's peak covers it.
    if (!pair.after.is_there || (pair.is_region && !pair.before.is_there)) continue;
    if (are_snapshots && (pair.name == leaked_figure || pair.unit == Unit::handles)) continue;
    Finding finding = judge_pair(pair, tolerance_ppm);
    const std::string& why =
        pair.after.reading.doubt.empty() ? pair.before.reading.doubt : pair.after.reading.doubt;
    if (finding.outcome == Outcome::failed ||
        (finding.outcome == Outcome::cannot_vouch && doubts.insert(why).second))
      into.push_back(std::move(finding));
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
