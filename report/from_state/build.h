// Makes a Report from a ledger's state.
#pragma once

#include "ledger/state/image.h"
#include "report/report.h"
#include "report/symbols/symbols.h"

namespace gpumemtrace::report {

// If the process has exited, the suppressions that it was given are applied.
Report build_report(ledger::StateImage image, const Progress& progress = {});

// The part of that report which says whose it is. This reads no symbols.
Process process_of(const ledger::StateImage& image);

}  // namespace gpumemtrace::report
