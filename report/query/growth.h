// What one call of a growing site is, and growth between the calls of a range that the user names.
#pragma once

#include <string>

#include "report/report.h"

namespace gpumemtrace::report {

// "per step over 100 steps", or "per call of request over 40 calls".
std::string describe_calls(const Growth& growth);

// "step", "call of request" or the like.
std::string name_of_call(const Growth& growth);

// Replaces the report's growth with that from one call of the matching region to the next. Where
// the report does not hold that, it gets a doubt. Returns whether the process has such a region.
// One that has none, such as a job's helper, is left as it is.
bool use_step_range(Report& report, const std::string& pattern);

}  // namespace gpumemtrace::report
