// Opens any file that a command takes as a FILE.
#pragma once

#include "report/compare/job.h"

namespace gpumemtrace::report {

// Reads a JSON report, a merged report, a state file or a recording, told apart by content. Both
// throw Error, naming the file.
Document load_document(const std::string& path);
Report load_report(const std::string& path);

}  // namespace gpumemtrace::report
