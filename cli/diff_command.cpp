// gpumemtrace diff
#include "cli/commands.h"
#include "cli/gate_flags.h"
#include "cli/output.h"
#include "report/json.h"
#include "report/sections.h"

namespace gpumemtrace::cli {

Action add_diff(CLI::App& command) {
  struct Options {
    std::string before;
    std::string after;
    std::string format = "table";
    std::string output;
    report::Suppressions suppressions;
  };
  const auto options = std::make_shared<Options>();
  command.add_option("OLD", options->before, "A report or a merged report")->required();
  command.add_option("NEW", options->after, "The same, of a later build")->required();
  command.add_option("--format", options->format, "The format (default: table)")
      ->check(CLI::IsMember({"table", "json", "markdown"}));
  command.add_option("-o,--output", options->output, "Write here in place of standard output");
  add_suppression_flags(command, options->suppressions);
  command.footer(
      "This only shows; `check --baseline` judges.\n\n"
      "Example:\n  gpumemtrace diff main.json branch.json --format markdown");
  return [options](const auto&) {
    const auto load = [&](const std::string& path) {
      report::Job job = as_job(report::load_document(path));
      suppress(job, options->suppressions);
      return job;
    };
    const report::Diff changes = diff(load(options->before), load(options->after));
    const bool colour = is_stdout(options->output) && report::wants_colour(STDOUT_FILENO);
    write_output(options->output, options->format == "json" ? to_json(changes)
                                  : options->format == "markdown"
                                      ? to_markdown(sections_of(changes))
                                      : to_table(sections_of(changes), {colour}));
    return 0;
  };
}

}  // namespace gpumemtrace::cli
