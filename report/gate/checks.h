// The checks of one process, each against one budget.
#pragma once

#include "report/compare/diff.h"
#include "report/gate/gate.h"

namespace gpumemtrace::report {

Finding check_leaks(const Evidence& from, uint64_t budget_bytes);
void check_peaks(const Evidence& from, uint64_t budget_bytes, std::vector<Finding>& into);
// Empty if the pattern matches no region of this process.
std::optional<Finding> check_region(const Evidence& from, const RegionBudget& budget);
void check_growth(const Evidence& from, uint64_t budget_bytes, std::vector<Finding>& into);
Finding check_handles(const Evidence& from, uint64_t budget);
Finding check_fault(const Evidence& from, Fault fault);

// Against the baseline's process of the same rank and command, or else its highest figures.
void check_baseline(const Evidence& from, const Job& baseline, uint64_t tolerance_ppm,
                    std::vector<Finding>& into);

// Lists the sites that changed. It shares the verdict of the baseline's checks among `findings`.
Finding describe_changes(const Diff& changes, const std::vector<Finding>& findings);

}  // namespace gpumemtrace::report
