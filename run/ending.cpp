// Saves the report and prints the summary, with a fall-back for each.
#include "run/ending.h"

#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "report/query/describe.h"
#include "report/summary/summary.h"
#include "run/destination.h"
#include "run/manifest.h"
#include "run/settings.h"

namespace gpumemtrace::run {
namespace {

// Returns the path that the report got, or "". Any trouble adds one line to `problems`.
std::string try_to_publish(const report::Report& report, const std::string& path,
                           std::string& problems) {
  std::string cause;
  for (const std::string& place : {path, spare_path(report.process.pid, ".json")}) {
    try {
      std::string chosen = publish(report, place);
      if (!cause.empty())
        problems += message_line(cause.append(", so the report is in ").append(chosen));
      return chosen;
    } catch (const Error& error) {
      cause += (cause.empty() ? "" : "; ") + std::string(error.what());
    }
  }
  problems += message_line(cause);
  return {};
}

// The summaries of a job's ranks, and of its launcher, would bury one another.
bool suits_a_summary_by_run(const report::Report& report) {
  return std::getenv(summary_by_run_variable) != nullptr &&
         (report.process.rank ||
          (report.complete && report.failures.empty() && !traced_something(report)));
}

// Returns a path that `gpumemtrace report` can open later, or "". It clears `prints_summary` if
// `run` will print that.
std::string save(const report::Report& report, const Destinations& to, std::string& problems,
                 bool& prints_summary) {
  const std::string run_folder = manifest_folder();
  std::string path = try_to_publish(report, to.report_path, problems);
  const bool is_saved = !path.empty();
  const bool went_to_stream = is_saved && is_stream(path);
  if (!is_saved && to.state_is_whole && access(to.state_path.c_str(), F_OK) == 0) {
    path = to.state_path;
    problems += message_line("the figures are kept in the state file " + path);
  }
  // The gate of `run` cannot read a stream back, so it gets a copy of its own.
  std::string for_gate = went_to_stream ? "" : path;
  if (went_to_stream && !run_folder.empty())
    for_gate = try_to_publish(report, run_folder + "/copy.json", problems);
  const bool leaves_summary =
      prints_summary && is_saved && !went_to_stream && suits_a_summary_by_run(report);
  if (add_to_manifest({report.process.pid, to.state_path, for_gate, true, leaves_summary}) &&
      leaves_summary)
    prints_summary = false;
  if (is_saved && !to.state_path.empty()) unlink(to.state_path.c_str());
  return went_to_stream ? "" : path;
}

}  // namespace

void deliver(const report::Report& report, const Destinations& to,
             bool (*write_stderr)(std::string_view)) {
  std::string problems;
  bool on_stderr = to.summary == "stderr";
  const std::string path = save(report, to, problems, on_stderr);
  if (is_summary_file(to.summary)) {
    try {
      append_file(to.summary, to_table(report, {.path = path}));
    } catch (const Error& error) {
      problems += message_line(error.what());
      on_stderr = true;
    }
  }
  if (on_stderr)
    write_stderr(to_table(report, {.colour = report::wants_colour(STDERR_FILENO), .path = path}));
  write_stderr(problems);
}

}  // namespace gpumemtrace::run
