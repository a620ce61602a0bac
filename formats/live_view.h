// One screen of `gpumemtrace top`.
#pragma once

#include "report/report.h"

namespace gpumemtrace::formats {

// Shows the devices, the regions, and the sites that have grown most since `before`, which may be
// blank.
std::string to_live_view(const report::Report& now, const report::Report& before, bool colour);

}  // namespace gpumemtrace::formats
