// Parses budgets.
#include "cli/gate_flags.h"

#include "report/sizes.h"

namespace gpumemtrace::cli {
namespace {

void add_size(CLI::App& command, const std::string& flag, std::optional<uint64_t>& into,
              const char* help) {
  const auto parse = [flag, &into](const std::string& text) {
    into = report::parse_size(text);
    if (!into)
      throw report::Error(flag + " " + text + " is not valid: it accepts " + report::size_examples);
  };
  command.add_option_function<std::string>(flag, parse, help)->type_name("SIZE")->group("Gate");
}

}  // namespace

void add_gate_flags(CLI::App& command, report::Budgets& budgets) {
  add_size(command, "--max-leak", budgets.max_leak_bytes, "Most bytes that a process may leak");
  add_size(command, "--max-peak", budgets.max_peak_bytes, "Highest peak allowed on any one device");
}

}  // namespace gpumemtrace::cli
