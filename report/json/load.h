// Opens any file that a command takes as a FILE.
#pragma once

#include "base/progress.h"
#include "report/compare/job.h"

namespace gpumemtrace::report {

// Reads a JSON report, a merged report, a state file, a recording or a PyTorch snapshot, which it
// tells apart by their content. Both functions throw Error, naming the file. The wrappers are in
// addition to those of the run.
Document load_document(const std::string& path, const Wrappers& wrappers = {},
                       const Progress& progress = {});
Report load_report(const std::string& path, const Progress& progress = {});

// The state file of a running process, whose modules may be in a mount namespace of its own.
Report load_running(const std::string& state_path, int pid, const Progress& progress);

}  // namespace gpumemtrace::report
