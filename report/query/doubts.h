// The doubts that a report carries.
#pragma once

#include "ledger/state/doubts.h"
#include "report/report.h"

namespace gpumemtrace::report {

using ledger::Figure;

Doubt make_doubt(std::string_view cause, uint32_t figures, std::string text);

// Lists each cause of this set that the report lacks, with the warning that goes with it.
void add_doubts(Report& report, uint32_t causes);

// Gives a report of an earlier release the doubts that its warnings tell of, and bounds for the
// regions whose peaks it cannot have known exactly.
void infer_doubts(Report& report);

// A figure that this release does not know is taken to touch every figure.
bool touches(const Doubt& doubt, Figure figure);
bool has_doubt(const Report& report, ledger::Cause cause);

// Whether this name in the report stands for ranges of other names.
bool is_stand_in(const Report& report, std::string_view name);

}  // namespace gpumemtrace::report
