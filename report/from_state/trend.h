// Judges one site's levels across calls. docs/growth.md has the method and its error rates.
#pragma once

#include "ledger/state/layout.h"

namespace gpumemtrace::report {

// The rise per call after warm-up, or 0 for a site that falls back or levels off.
double rise_per_call(const ledger::TrendRow& trend, uint64_t calls);

}  // namespace gpumemtrace::report
