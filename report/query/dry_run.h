// What a run on the simulated GPU says about one on a real GPU.
#pragma once

#include "report/report.h"

namespace gpumemtrace::report {

// Whether a GPU's memory ran out, and the program did not get over that.
bool ran_out_of_gpu_memory(const Report& report);

// A job is judged by the exit status and the memory of the whole, so one of its processes may well
// fail or allocate nothing.
enum class Scope : uint8_t { whole_program, one_process };

// Why the verdict of a dry run cannot be trusted, as a clause. It is empty if it can.
std::string why_unsure(const Report& report, Scope scope = Scope::whole_program);

// "3.28 GiB of the GPU's 79.2 GiB", or "more than the GPU's 22.0 GiB"
std::string describe_need(uint64_t needed_bytes, uint64_t total_bytes, bool is_lower_bound);

// A sentence, with the kinds of work from DryRun::estimated as its examples.
std::string describe_margin(uint64_t margin_bytes, const std::vector<std::string>& estimated);
inline constexpr const char* pytorch_version_hint = " Other versions of PyTorch may need more.";

// Fills in the figures and the verdict, given the guesses, the refusals and the rest of the report.
void judge_dry_run(Report& report);

}  // namespace gpumemtrace::report
