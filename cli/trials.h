// Dry runs of a program, for `gpumemtrace fit`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/child.h"
#include "report/report.h"

namespace gpumemtrace::cli {

struct TrialSetup {
  std::string gpus = "h100";
  std::vector<std::string> run_flags;
  std::vector<std::string> command;
};

struct DryTrial {
  std::optional<int64_t> value;
  bool fits = false;  // The program ran to its end. The verdict says whether to trust that.
  bool ran_out = false;
  report::Verdict verdict = report::Verdict::unsure;
  uint64_t needed_bytes = 0;
  bool is_lower_bound = false;  // The program did not get to its end on any size of card.
  uint64_t total_bytes = 0;
  uint64_t context_bytes = 0;
  uint64_t margin_bytes = 0;
  bool has_pytorch = false;
  std::string doubt;        // Why the verdict is unsure.
  std::string last_output;  // Of a program that failed for another cause than memory.
};

// Thrown when a signal has asked the command to end.
struct Interrupted {
  ChildEnding ending;
};

// Runs the program with each {} in its arguments replaced by the value. If it runs out of memory,
// it is run again on a card of the same model with far more, to see how much it needs.
DryTrial run_trial(const TrialSetup& setup, std::optional<int64_t> value);

}  // namespace gpumemtrace::cli
