// The gate's flags, which `check` and `run` share.
#pragma once

#include <CLI/App.hpp>

#include "report/gate.h"

namespace gpumemtrace::cli {

void add_gate_flags(CLI::App& command, report::Budgets& budgets);

}  // namespace gpumemtrace::cli
