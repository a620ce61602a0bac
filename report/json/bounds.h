// Makes a report smaller without changing any of its totals. docs/limits.md says what is given up.
#pragma once

#include "report/compare/job.h"

namespace gpumemtrace::report {

// Each gives a copy whose lists take about `room_bytes` as JSON, with a warning if any was cut.
Report bounded(const Report& report, size_t room_bytes);
Job bounded(const Job& job, size_t room_bytes);

}  // namespace gpumemtrace::report
