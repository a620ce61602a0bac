#include "report/query/dry_run.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/sizes.h"
#include "base/text.h"
#include "report/query/describe.h"

namespace gpumemtrace::report {
namespace {

// docs/accuracy.md has the measurements behind the two percentages. The two sizes are how far the
// highest reported figures for a context and for a communicator lie above the simulated ones.
constexpr uint64_t context_margin_bytes = uint64_t{170} << 20;
constexpr uint64_t plain_margin_percent = 2;
constexpr uint64_t workspace_margin_percent = 50;
constexpr uint64_t nccl_margin_bytes = uint64_t{1} << 30;

bool ends_the_run(const Failure& failure) {
  return failure.out_of_memory && failure.device && !failure.recovered;
}

DryRun need_of(const Report& report, const Device& device) {
  DryRun need{.total_bytes = device.total_bytes};
  // The simulated device has nothing in use that is neither the program's nor its context's.
  if (const auto& balance = device.balance) {
    need.context_bytes = balance->context_estimate_bytes.value_or(0);
    need.needed_bytes = need.context_bytes + balance->reservation_bytes +
                        balance->untracked_or_other_processes_bytes;
  }
  if (device.limit_bytes != 0)
    need.total_bytes = std::min(need.total_bytes, device.limit_bytes + need.needed_bytes);
  need.needed_bytes +=
      std::max(device.peak_bytes, device.peak_reserved_bytes) + device.ballast_bytes;
  const auto last = std::ranges::find_if(report.failures, [&](const Failure& it) {
    return it.device == device.ordinal && ends_the_run(it);
  });
  if (last == report.failures.end()) {
    need.needed_bytes = std::min(need.needed_bytes, need.total_bytes);
    return need;
  }
  const uint64_t held_bytes = minus_or_zero(need.total_bytes, last->free_bytes.value_or(0));
  const uint64_t asked_bytes = std::min(last->bytes, UINT64_MAX / 2);
  need.needed_bytes = std::max(held_bytes + asked_bytes, need.total_bytes + 1);
  return need;
}

// Why the run may not have shown all that the program needs. One that got as far as running out of
// memory has shown enough.
std::string why_cut_short(const Report& report, Scope scope) {
  const Process& process = report.process;
  if (ran_out_of_gpu_memory(report) || (scope == Scope::one_process && !traced_something(report)))
    return "";
  if (process.ended == Ending::running) return "the program is still running";
  if (process.ended == Ending::killed) return "the program was killed";
  if (scope == Scope::one_process) return "";
  if (process.exit_status.value_or(0) != 0)
    return fmt::format("the program failed with status {}", process.exit_status.value_or(0));
  return traced_something(report) ? "" : "the program allocated no GPU memory";
}

}  // namespace

bool ran_out_of_gpu_memory(const Report& report) {
  return std::ranges::any_of(report.failures, ends_the_run);
}

std::string why_unsure(const Report& report, Scope scope) {
  if (!report.dry_run) return "";
  const DryRun& run = *report.dry_run;
  if (!run.refused.empty()) return "the simulated GPU refused " + join(run.refused, ", ");
  if (std::string why = why_cut_short(report, scope); !why.empty()) return why;
  if (!run.guesses.empty()) {
    return "the program used a value that the dry run did not compute, at " +
           describe_line({.stack = run.guesses.front().stack});
  }
  return report.complete ? "" : "the report is incomplete";
}

std::string describe_need(uint64_t needed_bytes, uint64_t total_bytes, bool is_lower_bound) {
  const std::string needed = format_size(needed_bytes);
  const std::string total = format_size(total_bytes);
  const char* bound = is_lower_bound ? "at least " : "";
  if (needed_bytes <= total_bytes) return fmt::format("{}{} of the GPU's {}", bound, needed, total);
  if (needed == total) return "more than the GPU's " + total;
  return fmt::format("{}{}, and the GPU has {}", bound, needed, total);
}

std::string describe_margin(uint64_t margin_bytes, const std::vector<std::string>& estimated) {
  std::vector<std::string> causes;
  for (const std::string& work : estimated) {
    const bool is_workspace = work == "convolution" || work == "recurrent" || work == "solver";
    causes.push_back(work == "nccl"  ? "NCCL's buffers"
                     : work == "fft" ? "FFT workspaces"
                     : is_workspace  ? work + " workspaces"
                                     : work);
  }
  return fmt::format(
      "Allow a margin of {} for what is not modelled{}.", format_size(margin_bytes),
      causes.empty() ? "" : ", such as " + join(causes, causes.size() > 2 ? ", " : " and "));
}

void judge_dry_run(Report& report) {
  if (!report.dry_run) return;
  DryRun& run = *report.dry_run;
  for (const Device& device : report.devices) {
    const DryRun need = need_of(report, device);
    if (need.needed_bytes < run.needed_bytes) continue;
    run.needed_bytes = need.needed_bytes;
    run.total_bytes = need.total_bytes;
    run.context_bytes = need.context_bytes;
  }
  const size_t with_nccl = std::ranges::count(run.estimated, "nccl");
  const bool has_workspaces = run.estimated.size() > with_nccl;
  run.margin_bytes =
      context_margin_bytes + with_nccl * nccl_margin_bytes +
      run.needed_bytes / 100 * (has_workspaces ? workspace_margin_percent : plain_margin_percent);
  run.verdict = !why_unsure(report).empty()     ? Verdict::unsure
                : ran_out_of_gpu_memory(report) ? Verdict::does_not_fit
                                                : Verdict::fits;
}

}  // namespace gpumemtrace::report
