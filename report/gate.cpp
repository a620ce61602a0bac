// The checks and their wording.
#include "report/gate.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "report/describe.h"
#include "report/sizes.h"
#include "report/text.h"

namespace gpumemtrace::report {
namespace {

constexpr size_t most_blamed = 5;

Finding compare(const std::string& check, const std::string& subject, uint64_t bytes,
                uint64_t budget_bytes, const std::vector<Holding>& holders) {
  if (bytes <= budget_bytes) {
    return {Outcome::passed, check,
            fmt::format("{} {}, within the budget of {}", subject, format_size(bytes),
                        format_size(budget_bytes))};
  }
  Finding finding{
      Outcome::failed, check,
      fmt::format("{} {}, which is {} over the budget of {}", subject, format_exact_size(bytes),
                  format_size(bytes - budget_bytes), format_size(budget_bytes))};
  for (const Holding& holder : join_numbered(holders)) {
    if (finding.blame.size() == most_blamed) break;
    finding.blame.push_back(fmt::format("{} from {}: {}", format_size(holder.bytes),
                                        describe_place(holder), describe_call(holder)));
  }
  return finding;
}

Finding check_leaks(const Report& report, uint64_t budget_bytes) {
  if (report.process.ended == "exit") {
    return compare("leak", "leaked", report.totals.leaked_bytes, budget_bytes, report.leaks);
  }
  return {Outcome::cannot_vouch, "leak",
          report.process.ended == "killed"
              ? "the process was killed before it could free its memory"
              : "the process is still running"};
}

}  // namespace

std::vector<Finding> evaluate(const Report& report, const Budgets& budgets) {
  if (!traced_something(report)) {
    return {{Outcome::cannot_vouch, "trace", "nothing was traced: no GPU memory was allocated",
             report.warnings}};
  }
  std::vector<Finding> findings;
  if (!report.complete) {
    findings.push_back(
        {Outcome::cannot_vouch, "trace", "the report is incomplete", report.warnings});
  }
  if (budgets.max_leak_bytes) findings.push_back(check_leaks(report, *budgets.max_leak_bytes));
  for (const Device& device : report.devices) {
    if (!budgets.max_peak_bytes) break;
    findings.push_back(compare("peak", fmt::format("GPU {} peaked at", device.ordinal),
                               device.peak_bytes, *budgets.max_peak_bytes, device.peak.holders));
  }
  return findings;
}

Outcome worst(const std::vector<Finding>& findings) {
  Outcome outcome = Outcome::passed;
  for (const Finding& finding : findings) outcome = std::max(outcome, finding.outcome);
  return outcome;
}

std::string to_text(const std::vector<Finding>& findings) {
  constexpr std::array labels{"PASS", "CANNOT VOUCH", "FAIL"};
  std::string text;
  for (const Finding& finding : findings) {
    text += wrap(printable(fmt::format("{} {}: {}", labels.at(static_cast<size_t>(finding.outcome)),
                                       finding.check, finding.message)),
                 "    ");
    for (const std::string& line : finding.blame) text += wrap(printable("  " + line), "    ");
  }
  return text;
}

int traced_exit_status(Outcome outcome, int own_status) {
  if (own_status != 0 || outcome == Outcome::passed) return own_status;
  return outcome == Outcome::failed ? 23 : 24;
}

}  // namespace gpumemtrace::report
