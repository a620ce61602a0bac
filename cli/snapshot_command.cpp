// gpumemtrace snapshot
#include <cstdio>
#include <thread>

#include "cli/commands.h"
#include "cli/format_flags.h"
#include "cli/output.h"
#include "cli/processes.h"
#include "ledger/state/layout.h"

namespace gpumemtrace::cli {
namespace {

struct SnapshotOptions {
  int pid = 0;
  double every_s = 0;
  FormatFlags output;
};

int take_snapshots(const SnapshotOptions& options) {
  const FormatFlags& output = options.output;
  const bool is_live_feed = output.format().is_live_feed;
  if (options.every_s > 0 && (is_stdout(output.path()) || is_stream(output.path()))) {
    throw Error("--every replaces a file each time, so name one with -o");
  }
  if (!is_stdout(output.path()) && !is_stream(output.path()) &&
      file_starts_with(output.path(), ledger::state_magic))
    throw Error("-o names a state file, " + output.path() + ", which would be lost");
  const int pid = traced_process_of(options.pid);
  for (std::optional taken = snapshot(pid); taken; taken = try_snapshot(pid)) {
    output.write(std::move(*taken), "");
    if (options.every_s == 0) return 0;
    std::this_thread::sleep_for(std::chrono::duration<double>(options.every_s));
  }
  // A collector would go on serving the last figures of a process that holds nothing any more.
  if (is_live_feed) std::remove(output.path().c_str());
  return 0;
}

}  // namespace

Action add_snapshot(CLI::App& command) {
  const auto options = std::make_shared<SnapshotOptions>();
  command.add_option("PID", options->pid, "A traced process, or the `run` that started it")
      ->required();
  options->output.add_to(command, FormatFlags::Subject::report, "json");
  command.add_option("--every", options->every_s, "Write again this often, until the process ends")
      ->option_text("SECONDS")
      ->check(CLI::Range(0.01, 86400.0));
  command.footer(
      "Examples:\n"
      "  gpumemtrace snapshot 71 -o now.json\n"
      "  gpumemtrace snapshot 71 --format prometheus --every 15 -o textfiles/gpu.prom");
  return [options](const auto&) { return take_snapshots(*options); };
}

}  // namespace gpumemtrace::cli
