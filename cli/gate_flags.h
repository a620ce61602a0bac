// The gate's flags and its output, which `check` and `run` share.
#pragma once

#include <CLI/App.hpp>

#include "report/gate/gate.h"

namespace gpumemtrace::cli {

struct GateOptions {
  report::Budgets budgets;
  std::string baseline_path;  // The command opens it, once it knows how sites are to be named.
  std::string junit_path;
  std::string markdown_path;

  // Whether the user wants a gate. Asking for a JUnit or Markdown file implies one, since the file
  // would otherwise be empty.
  bool is_asked_for() const {
    return budgets.any() || !junit_path.empty() || !markdown_path.empty();
  }
};

void add_gate_flags(CLI::App& command, GateOptions& options);

// The flags of `check` and `diff`. Those of `run` are settings.
// `files` gets the paths of the files that are read.
void add_suppression_flags(CLI::App& command, report::Suppressions& suppressions,
                           std::vector<std::string>& files);

// Throws if the JUnit or Markdown file would overwrite the baseline, one of `inputs`, or the other
// of the two.
void refuse_to_overwrite(const GateOptions& options, std::vector<std::string> inputs);

void write_findings(const GateOptions& options, const std::vector<report::Finding>& findings);

}  // namespace gpumemtrace::cli
