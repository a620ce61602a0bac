// The commands, one file each.
#pragma once

#include <CLI/App.hpp>
#include <functional>

namespace gpumemtrace::cli {

inline constexpr int bad_usage_status = 2;

// Each adds its flags to the parser. The action runs after parsing, and returns the exit status.
// It gets the words after `run`'s "--", which the parser never sees.
using Action = std::function<int(const std::vector<std::string>& program)>;
Action add_run(CLI::App& command);
Action add_snapshot(CLI::App& command);
Action add_top(CLI::App& command);
Action add_doctor(CLI::App& command);
Action add_report(CLI::App& command);
Action add_check(CLI::App& command);
Action add_diff(CLI::App& command);
Action add_merge(CLI::App& command);

}  // namespace gpumemtrace::cli
