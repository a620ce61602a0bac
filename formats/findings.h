// The gate's findings in the formats that CI services read.
#pragma once

#include "report/gate/gate.h"

namespace gpumemtrace::formats {

std::string to_junit(const std::vector<report::Finding>& findings);
std::string to_markdown(const std::vector<report::Finding>& findings);

}  // namespace gpumemtrace::formats
