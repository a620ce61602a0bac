// gpumemtrace report
#include "cli/commands.h"
#include "cli/output.h"
#include "report/json.h"
#include "report/sections.h"

namespace gpumemtrace::cli {
namespace {

std::string render(report::Document document, const std::string& format,
                   const report::TableOptions& options) {
  if (format == "json") return std::visit([](const auto& it) { return to_json(it); }, document);
  if (format == "markdown") return to_markdown(sections_of(as_job(std::move(document))));
  if (const auto* single = std::get_if<report::Report>(&document))
    return to_table(*single, options);
  return to_table(sections_of(std::get<report::Job>(document)), options);
}

}  // namespace

Action add_report(CLI::App& command) {
  struct Options {
    std::string file;
    std::string format = "table";
    std::string output;
  };
  const auto options = std::make_shared<Options>();
  command.add_option("FILE", options->file, "A report, a merged report or a state file")
      ->required();
  command.add_option("--format", options->format, "The format (default: table)")
      ->check(CLI::IsMember({"table", "json", "markdown"}));
  command.add_option("-o,--output", options->output, "Write here in place of standard output");
  command.footer(
      "Example:\n  gpumemtrace report gpumemtrace-71.state --format json -o report.json");
  return [options](const auto&) {
    const bool colour = is_stdout(options->output) && report::wants_colour(STDOUT_FILENO);
    write_output(options->output, render(report::load_document(options->file), options->format,
                                         {colour, true, options->file}));
    return 0;
  };
}

}  // namespace gpumemtrace::cli
