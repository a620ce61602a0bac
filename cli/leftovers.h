// State files that ended processes left behind, when nothing was there to make their reports.
#pragma once

#include <string>
#include <vector>

namespace gpumemtrace::cli {

// Prints a line on stderr for each folder of these paths that holds such files, other than the
// paths themselves. The paths need not exist.
void point_to_leftover_states(const std::vector<std::string>& paths);

}  // namespace gpumemtrace::cli
