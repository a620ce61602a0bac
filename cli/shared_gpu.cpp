#include "cli/shared_gpu.h"

#include <fmt/format.h>

#include "cli/output.h"
#include "report/json/load.h"
#include "report/query/dry_job.h"
#include "report/query/dry_run.h"
#include "report/summary/dry_run.h"

namespace gpumemtrace::cli {

void print_shared_gpu_verdict(const std::vector<run::ManifestEntry>& entries, int exit_status) {
  if (entries.size() < 2) return;
  report::DryJob job;
  for (const run::ManifestEntry& entry : entries) {
    try {
      if (entry.finished && !entry.report_path.empty())
        job.add(report::load_report(entry.report_path));
    } catch (const Error& error) {
      return say(fmt::format("the processes' needs cannot be added up: {}", error.what()));
    }
  }
  const report::DryJob::Sum sum = std::move(job).finish(exit_status);
  if (sum.processes < 2 || sum.ran_out || !sum.report.dry_run) return;
  const report::DryRun& run = *sum.report.dry_run;
  const bool fits = run.verdict == report::Verdict::fits;
  using Tone = report::TerminalText::Tone;
  report::TerminalText out({.colour = report::wants_colour(STDERR_FILENO)});
  out.gap();
  out.paragraph(
      fmt::format("Dry run of the whole job: {}. Together, the {} processes on one GPU took {}.",
                  fits ? "it fits, " + report::describe_spare(run)
                       : "unsure, since " + judge_need(sum.report).reasons,
                  sum.processes, report::describe_need(run.needed_bytes, run.total_bytes, false)),
      fits ? Tone::good : Tone::caution);
  write_stderr(out.take());
}

}  // namespace gpumemtrace::cli
