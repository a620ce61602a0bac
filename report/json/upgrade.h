// What a report of an earlier release says only in its warnings.
#pragma once

#include "report/report.h"

namespace gpumemtrace::report {

// Gives a report the doubts that its release did not list, and bounds for the regions whose peaks
// it cannot have known exactly.
void infer_doubts(Report& report);

}  // namespace gpumemtrace::report
