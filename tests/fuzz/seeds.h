// The files from which the fuzzer starts. They are small, since its speed depends on their size.
#pragma once

#include <string>
#include <vector>

namespace gpumemtrace::fuzz {

using Seeds = std::vector<std::string>;

Seeds version1_seeds();
Seeds version2_seeds();
Seeds recording_seeds();
Seeds suppression_seeds();
Seeds report_seeds();

}  // namespace gpumemtrace::fuzz
