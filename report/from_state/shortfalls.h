// What a run left undone, because it was refused memory or was ended by --steps, and what follows
// from that for a dry run's verdict.
#pragma once

#include "report/from_state/builder.h"

namespace gpumemtrace::report {

// Says what became of the program after a failure.
void add_sequel(const Builder& from, const ledger::FailureRow& row, Failure& failure);

// Adds the doubts, and then a dry run's figures and verdict. The rest of the report must be made.
void add_shortfalls(const Builder& from, Report& report);

}  // namespace gpumemtrace::report
