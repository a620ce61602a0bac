// Keeps the profiler in a process that clears its environment, and in the programs that it starts.
#pragma once

#include <string>
#include <vector>

namespace gpumemtrace::preload {

// Finds the functions that the hooks stand in front of, which a child of vfork() cannot do.
void find_starting_functions();

// This process's variables, with any of the profiler's that the program has removed.
std::vector<std::string> restored_variables();

}  // namespace gpumemtrace::preload
