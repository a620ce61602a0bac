// gpumemtrace snapshot
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/processes.h"
#include "report/json.h"

namespace gpumemtrace::cli {

Action add_snapshot(CLI::App& command) {
  struct Options {
    int pid = 0;
    std::string output;
  };
  const auto options = std::make_shared<Options>();
  command.add_option("PID", options->pid, "A process that is running under the profiler")
      ->required();
  command.add_option("-o,--output", options->output, "Write here in place of standard output");
  command.footer("Example:\n  gpumemtrace snapshot 71 -o now.json");
  return [options](const auto&) {
    write_output(options->output, report::to_json(snapshot(options->pid)));
    return 0;
  };
}

}  // namespace gpumemtrace::cli
