// What a run on the simulated GPU says about one on a real GPU.
#pragma once

#include "report/report.h"

namespace gpumemtrace::report {

// Whether a GPU's memory ran out, and the program did not get over that.
bool ran_out_of_gpu_memory(const Report& report);

// Why the run may not have shown all that the program needs, as a clause. It is empty if it did,
// or if the program got as far as running out of memory.
std::string why_cut_short(const Report& report);

// Fills in the figures and the verdict, given the guesses, the refusals and the rest of the report.
void judge_dry_run(Report& report);

}  // namespace gpumemtrace::report
