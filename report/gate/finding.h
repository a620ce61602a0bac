// The result of one check.
#pragma once

#include <string>
#include <vector>

#include "report/query/bounded.h"

namespace gpumemtrace::report {

struct Finding {
  Outcome outcome;
  std::string check;
  std::string message;
  std::vector<std::string> blame;
  std::vector<std::string> rules;  // Suppressions to paste.
  std::string subject;             // The file or the process. Empty for the whole run.
};

}  // namespace gpumemtrace::report
