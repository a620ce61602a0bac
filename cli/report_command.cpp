// gpumemtrace report
#include "cli/commands.h"
#include "cli/output.h"
#include "report/build.h"
#include "report/json.h"
#include "report/table.h"

namespace gpumemtrace::cli {

Action add_report(CLI::App& command) {
  struct Options {
    std::string file;
    std::string format = "table";
    std::string output;
  };
  const auto options = std::make_shared<Options>();
  command.add_option("FILE", options->file, "A JSON report, or the state file of a killed process")
      ->required();
  command.add_option("--format", options->format, "The format (default: table)")
      ->check(CLI::IsMember({"table", "json"}));
  command.add_option("-o,--output", options->output, "Write here in place of standard output");
  command.footer(
      "Example:\n  gpumemtrace report gpumemtrace-71.state --format json -o report.json");
  return [options](const auto&) {
    const report::Report loaded = report::load_report(options->file);
    const bool colour = is_stdout(options->output) && report::wants_colour(STDOUT_FILENO);
    write_output(options->output, options->format == "json"
                                      ? report::to_json(loaded)
                                      : report::to_table(loaded, {colour, true, options->file}));
    return 0;
  };
}

}  // namespace gpumemtrace::cli
