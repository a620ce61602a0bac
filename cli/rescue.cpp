// From state files to reports.
#include "cli/rescue.h"

#include <fmt/format.h>

#include <chrono>
#include <set>
#include <thread>

#include "cli/output.h"
#include "cli/processes.h"
#include "report/json/load.h"
#include "run/destination.h"
#include "run/ending.h"

namespace gpumemtrace::cli {
namespace {

using namespace std::chrono_literals;
using run::ManifestEntry;

// The kernel can take this long to release a process that has much memory.
constexpr auto wait_for_the_dying = 60s;
// A process that got a signal may have a handler to run first. A daemon may never end.
constexpr auto wait_for_the_signalled = 5s;

bool is_running(const ManifestEntry& entry) {
  return entry.state_path.empty() ? liveness_of(entry.pid) == Liveness::running
                                  : is_being_written(entry.state_path);
}

void rescue(const ManifestEntry& entry, const run::Settings& settings) {
  if (entry.state_path.empty()) {
    throw Error(fmt::format("process {} ended with no report and no state file", entry.pid));
  }
  show_progress(fmt::format("making the report of process {}", entry.pid));
  report::Report built = report::load_report(entry.state_path, show_status);
  suppress(built, settings.suppressions);
  run::deliver(built, {entry.report_path, entry.summary, entry.state_path}, write_stderr);
}

}  // namespace

std::vector<ManifestEntry> rescue_unfinished(run::Manifest& manifest, const run::Settings& settings,
                                             bool job_is_ending) {
  const auto start = std::chrono::steady_clock::now();
  std::set<size_t> ended;
  for (bool waits = true; waits;) {
    waits = false;
    std::vector<size_t> just_ended;
    std::vector<ManifestEntry> entries = manifest.entries();
    for (size_t at = 0; at < entries.size(); ++at) {
      if (entries[at].finished || entries[at].is_guest || ended.contains(at)) continue;
      // This is asked first, since a dying process may be gone by the next question.
      const bool is_dying = liveness_of(entries[at].pid) == Liveness::dying;
      const auto patience =
          is_dying ? wait_for_the_dying : (job_is_ending ? wait_for_the_signalled : 0s);
      if (!is_running(entries[at])) {
        just_ended.push_back(at);
      } else if (std::chrono::steady_clock::now() - start < patience) {
        show_progress(fmt::format("waiting for process {} to end", entries[at].pid));
        waits = true;
      }
    }
    // A process may have written its own report in the meantime.
    entries = manifest.entries();
    for (const size_t at : just_ended) {
      ended.insert(at);
      try {
        if (!entries.at(at).finished) rescue(entries.at(at), settings);
      } catch (const Error& error) {
        say(error.what());
      }
    }
    if (waits) std::this_thread::sleep_for(10ms);
  }
  std::vector<ManifestEntry> entries = manifest.entries();
  for (size_t at = 0; at < entries.size(); ++at) {
    const ManifestEntry& entry = entries[at];
    if (entry.finished || ended.contains(at) || (entry.is_guest && !is_running(entry))) continue;
    say(fmt::format("process {} is still running, and writes its report when it exits{}", entry.pid,
                    entry.state_path.empty() ? "" : ". Its state file is " + entry.state_path));
  }
  return entries;
}

}  // namespace gpumemtrace::cli
