// From a state file to a report.
#include "cli/rescue.h"

#include <fmt/format.h>
#include <unistd.h>

#include <utility>

#include "report/build.h"
#include "report/destination.h"
#include "report/files.h"
#include "report/table.h"

namespace gpumemtrace::cli {

void rescue(report::ManifestEntry& entry, const report::Settings& settings) {
  if (entry.state_path.empty()) {
    throw report::Error(
        fmt::format("process {} ended with no report and no state file", entry.pid));
  }
  const std::string destination = std::exchange(entry.report_path, entry.state_path);
  const report::Report built = report::load_report(entry.state_path);
  entry.finished = true;
  // A daemon outlives `run`, and writes its own report later.
  if (built.process.ended == "running") return;
  const std::string path = report::publish(built, destination);
  if (!report::is_stream(path)) {
    entry.report_path = path;
    unlink(entry.state_path.c_str());
  }
  if (settings.summary == "off") return;
  const bool on_stderr = settings.summary == "stderr";
  const std::string table = report::to_table(
      built,
      {.colour = on_stderr && report::wants_colour(STDERR_FILENO), .path = entry.report_path});
  if (on_stderr) {
    report::write_all(STDERR_FILENO, table);
  } else {
    report::append_file(
        report::expand_path(settings.summary, built.process).value_or(settings.summary), table);
  }
}

}  // namespace gpumemtrace::cli
