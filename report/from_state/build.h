// Makes a Report from a ledger's state, or from a file of either kind.
#pragma once

#include "ledger/state/image.h"
#include "report/report.h"
#include "report/symbols/symbols.h"

namespace gpumemtrace::report {

Report build_report(const ledger::StateImage& image, const Progress& progress = {});

// A JSON report or a state file, told apart by content. Throws Error, naming the file.
Report load_report(const std::string& path);

}  // namespace gpumemtrace::report
