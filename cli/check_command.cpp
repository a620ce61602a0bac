// gpumemtrace check
#include "cli/commands.h"
#include "cli/gate_flags.h"
#include "cli/output.h"
#include "report/build.h"
#include "report/text.h"

namespace gpumemtrace::cli {

Action add_check(CLI::App& command) {
  struct Options {
    std::vector<std::string> files;
    report::Budgets budgets;
  };
  const auto options = std::make_shared<Options>();
  command.add_option("FILE", options->files, "JSON reports or state files")->required();
  add_gate_flags(command, options->budgets);
  command.footer(
      "With no gate flag, this means --max-leak 0.\n"
      "Exit status: 0 passed, 1 failed, 2 bad usage or input, 3 cannot vouch.\n\n"
      "Example:\n  gpumemtrace check gpumemtrace-*.json --max-leak 0 --max-peak 12GiB");
  return [options](const auto&) {
    if (!options->budgets.any()) options->budgets.max_leak_bytes = 0;
    report::Outcome outcome = report::Outcome::passed;
    for (const std::string& file : options->files) {
      const auto findings = evaluate(report::load_report(file), options->budgets);
      write_output("", report::printable(file) + ":\n" + to_text(findings));
      outcome = std::max(outcome, worst(findings));
    }
    return outcome == report::Outcome::passed ? 0 : outcome == report::Outcome::failed ? 1 : 3;
  };
}

}  // namespace gpumemtrace::cli
