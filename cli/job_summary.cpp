#include "cli/job_summary.h"

#include <fmt/format.h>

#include "base/sizes.h"
#include "cli/output.h"
#include "report/json/load.h"
#include "report/query/describe.h"
#include "report/summary/terminal_text.h"

namespace gpumemtrace::cli {
namespace {

constexpr size_t most_listed_ranks = 16;

// The process that most needs a look: it ran out of memory, or leaked, or else was the fullest.
auto urgency_of(const report::Report& report) {
  return std::tuple(fatal_failure(report) != nullptr, traced_something(report),
                    report.totals.leaked_bytes, highest_peak_bytes(report));
}

std::vector<std::string> row_of(const report::Report& report) {
  const report::Process& process = report.process;
  const bool has_exited = process.ended == report::Ending::exit;
  return {describe(process), format_size(highest_peak_bytes(report)),
          has_exited ? format_size(report.totals.leaked_bytes) : "-",
          std::to_string(report.growth.size()),
          fatal_failure(report) != nullptr ? "out of memory"
          : !has_exited                    ? "killed"
          : !report.complete               ? "incomplete"
                             : fmt::format("exit {}", process.exit_status.value_or(0))};
}

}  // namespace

void print_left_summaries(const std::vector<run::ManifestEntry>& entries) {
  std::optional<report::Report> worst;
  report::TableOptions options{.colour = report::wants_colour(STDERR_FILENO)};
  std::multimap<int64_t, std::vector<std::string>> ranks;
  bool has_other_summary = false;
  for (const run::ManifestEntry& entry : entries) {
    has_other_summary = has_other_summary || (entry.finished && !entry.is_summary_left);
    if (!entry.is_summary_left) continue;
    try {
      report::Report report = report::load_report(entry.report_path);
      if (report.process.rank && traced_something(report))
        ranks.emplace(*report.process.rank, row_of(report));
      if (worst && urgency_of(report) <= urgency_of(*worst)) continue;
      worst = std::move(report);
      options.path = entry.report_path;
    } catch (const Error& error) {
      say(error.what());
    }
  }
  if (!worst || (has_other_summary && !traced_something(*worst) && !worst->process.rank)) return;
  write_stderr(to_table(*worst, options));
  if (ranks.size() < 2) return;
  std::vector<std::vector<std::string>> rows{
      {"Process", "Peak", "Leaked", "Growing sites", "Ended"}};
  for (auto& [rank, row] : ranks) {
    if (rows.size() <= most_listed_ranks) rows.push_back(std::move(row));
  }
  report::TerminalText out(options);
  out.gap();
  out.paragraph(fmt::format("The job had {} processes on GPUs. The summary above is that of {}.",
                            ranks.size(), describe(worst->process)));
  out.table(rows);
  out.more(ranks.size() + 1 - rows.size(), "rank");
  write_stderr(out.take());
}

}  // namespace gpumemtrace::cli
