// The gate: whether a report is within its budgets. The library, `run` and `check` all use it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/report.h"

namespace gpumemtrace::report {

struct Budgets {
  std::optional<uint64_t> max_leak_bytes;
  std::optional<uint64_t> max_peak_bytes;

  bool any() const { return max_leak_bytes || max_peak_bytes; }
};

// In rising order of weight: a budget that was surely broken outweighs a doubt.
enum class Outcome : uint8_t { passed, cannot_vouch, failed };

struct Finding {
  Outcome outcome;
  std::string check;
  std::string message;
  std::vector<std::string> blame;
};

std::vector<Finding> evaluate(const Report& report, const Budgets& budgets);
Outcome worst(const std::vector<Finding>& findings);
std::string to_text(const std::vector<Finding>& findings);

// The exit status of a traced process, or of `run`, whose program ended with `own_status`.
int traced_exit_status(Outcome outcome, int own_status);

}  // namespace gpumemtrace::report
