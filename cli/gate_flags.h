// The gate's flags and its output, which `check` and `run` share.
#pragma once

#include <CLI/App.hpp>

#include "cli/findings_files.h"
#include "report/gate/gate.h"

namespace gpumemtrace::cli {

struct GateOptions {
  report::Budgets budgets;
  std::string baseline_path;  // The command opens it, once it knows how sites are to be named.
  FindingsFiles files;

  // Whether the user wants a gate. Asking for a JUnit or Markdown file implies one, since the file
  // would otherwise be empty.
  bool is_asked_for() const {
    return budgets.any() || !files.junit_path.empty() || !files.markdown_path.empty();
  }
};

void add_gate_flags(CLI::App& command, GateOptions& options);

// The flags of `check` and `diff`. Those of `run` are settings.
// `files` gets the paths of the files that are read.
void add_suppression_flags(CLI::App& command, report::Suppressions& suppressions,
                           std::vector<std::string>& files);

}  // namespace gpumemtrace::cli
