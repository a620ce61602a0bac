// gpumemtrace report
#include "cli/commands.h"
#include "cli/format_flags.h"
#include "cli/leftovers.h"
#include "cli/output.h"
#include "report/json/load.h"

namespace gpumemtrace::cli {

Action add_report(CLI::App& command) {
  struct Options {
    std::string file;
    FormatFlags output;
  };
  const auto options = std::make_shared<Options>();
  command
      .add_option("FILE", options->file, "A report, a merged report, a state file or a recording")
      ->required();
  options->output.add_to(command, FormatFlags::Subject::report, "table");
  command.footer(
      "Examples:\n"
      "  gpumemtrace report gpumemtrace-71.json -o report.html\n"
      "  gpumemtrace report gpumemtrace-71.state --format json -o report.json");
  return [options](const auto&) {
    keep_inputs("-o", options->output.path(), {options->file});
    point_to_leftover_states({options->file});
    options->output.write(report::load_document(options->file), options->file);
    return 0;
  };
}

}  // namespace gpumemtrace::cli
