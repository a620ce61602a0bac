// What the gate decides about a run as a whole.
#include "report/gate/gate.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "report/compare/diff.h"
#include "report/gate/checks.h"
#include "report/query/describe.h"

namespace gpumemtrace::report {

Gate::Gate(Budgets budgets, Suppressions suppressions)
    : budgets_(std::move(budgets)), suppressions_(std::move(suppressions)) {
  if (!budgets_.baseline) return;
  suppress(*budgets_.baseline, suppressions_);
  compared_.emplace();
}

void Gate::add(const std::string& subject, Document document) {
  if (Job* job = std::get_if<Job>(&document)) {
    for (Report& report : job->ranks) {
      suppress(report, suppressions_);
      add_process(subject + ", " + describe(report.process), report);
    }
  } else {
    suppress(std::get<Report>(document), suppressions_);
    add_process(subject, std::get<Report>(document));
  }
  if (compared_) compared_->add(std::move(document));
}

void Gate::add_process(const std::string& subject, const Report& report) {
  if (!traced_something(report) && report.complete) {
    untraced_.push_back({report.process,
                         {Outcome::cannot_vouch,
                          "trace",
                          "nothing was traced: no GPU memory was allocated",
                          report.warnings,
                          {},
                          subject}});
    return;
  }
  traced_.push_back(report.process);
  for (const SuppressionUse& use : report.suppressions) add_use(uses_, use);
  std::vector<Finding> own;
  if (budgets_.max_leak_bytes) own.push_back(check_leaks(report, *budgets_.max_leak_bytes));
  if (budgets_.max_peak_bytes) check_peaks(report, *budgets_.max_peak_bytes, own);
  for (const RegionBudget& budget : budgets_.regions) {
    if (auto finding = check_region(report, budget)) {
      own.push_back(std::move(*finding));
      matched_patterns_.insert(budget.pattern);
    }
  }
  if (budgets_.max_growth_bytes) check_growth(report, *budgets_.max_growth_bytes, own);
  if (budgets_.max_handles) own.push_back(check_handles(report, *budgets_.max_handles));
  if (budgets_.baseline) check_baseline(report, *budgets_.baseline, budgets_.tolerance_ppm, own);
  if (!report.complete) {
    // Figures that may be too low can break a budget, but cannot meet one.
    std::erase_if(own, [](const Finding& it) { return it.outcome == Outcome::passed; });
    own.push_back({Outcome::cannot_vouch, "trace", "the report is incomplete", report.warnings});
  }
  for (Finding& finding : own) {
    finding.subject = subject;
    add(std::move(finding));
  }
}

// A launcher or a data loader that only counts the devices does not spoil its job. A rank that
// never used its GPU does, and so does an unrelated run.
void Gate::add_untraced() {
  for (Untraced& untraced : untraced_) {
    const Process& idle = untraced.process;
    const bool is_helper = std::ranges::any_of(traced_, [&](const Process& busy) {
      return !idle.job.empty() && busy.job == idle.job && (!idle.rank || busy.rank == idle.rank);
    });
    if (!is_helper) add(std::move(untraced.finding));
  }
}

void Gate::add_missing_ranks() {
  if (!budgets_.ranks) return;
  const uint64_t expected = *budgets_.ranks;
  std::set<uint64_t> seen;
  for (const Process& process : traced_) {
    const auto rank = static_cast<uint64_t>(process.rank.value_or(-1));
    if (rank < expected) seen.insert(rank);
  }
  uint64_t first_missing = 0;
  while (seen.contains(first_missing)) ++first_missing;
  if (seen.size() == expected) {
    return add({Outcome::passed, "ranks", count_of(expected, "rank") + " traced, as expected"});
  }
  add({Outcome::cannot_vouch, "ranks",
       fmt::format("{} of {} traced; the first that is missing is rank {}", seen.size(),
                   count_of(expected, "rank"), first_missing)});
}

std::vector<Finding> Gate::finish() && {
  add_untraced();
  if (traced_.empty()) {
    if (findings_.empty()) add({Outcome::cannot_vouch, "trace", "nothing was traced"});
    return std::move(findings_);
  }
  add_missing_ranks();
  for (const RegionBudget& budget : budgets_.regions) {
    if (matched_patterns_.contains(budget.pattern)) continue;
    add({Outcome::error, "region " + budget.pattern,
         fmt::format("--max-region-peak {} matches no region. A path starts at the outermost "
                     "range, as in train/forward or */forward",
                     budget.pattern)});
  }
  if (budgets_.baseline && compared_) {
    const Job& baseline = *budgets_.baseline;
    const Diff changes = diff(baseline, std::move(*compared_).finish());
    if (const std::string doubt = doubt_about(baseline); !doubt.empty()) {
      add({Outcome::cannot_vouch, "baseline", "the baseline " + doubt});
    }
    add(describe_changes(changes, findings_));
  }
  if (!uses_.empty()) {
    Finding listing{Outcome::passed, "suppressions", count_of(uses_.size(), "rule")};
    for (const SuppressionUse& use : uses_) listing.blame.push_back(describe(use));
    add(std::move(listing));
  }
  return std::move(findings_);
}

Outcome worst(const std::vector<Finding>& findings) {
  Outcome outcome = Outcome::passed;
  for (const Finding& finding : findings) outcome = std::max(outcome, finding.outcome);
  return outcome;
}

int traced_exit_status(Outcome outcome, int own_status) {
  if (own_status != 0 || outcome == Outcome::passed) return own_status;
  return outcome == Outcome::failed ? 23 : 24;
}

}  // namespace gpumemtrace::report
