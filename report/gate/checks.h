// The checks of one process, each against one budget.
#pragma once

#include "report/gate/gate.h"

namespace gpumemtrace::report {

Finding check_leaks(const Evidence& from, uint64_t budget_bytes);
void check_peaks(const Evidence& from, uint64_t budget_bytes, std::vector<Finding>& into);
// Empty if the pattern matches no region of this process.
std::optional<Finding> check_region(const Evidence& from, const RegionBudget& budget);
void check_growth(const Evidence& from, uint64_t budget_bytes, std::vector<Finding>& into);
Finding check_handles(const Evidence& from, uint64_t budget);
Finding check_fault(const Evidence& from, Fault fault);

}  // namespace gpumemtrace::report
