// Chooses what a site's growth is measured against: the steps that were seen, or else its own loop.
#pragma once

#include "report/from_state/loops.h"

namespace gpumemtrace::report {

// How much a site rose, or nothing if it did not keep rising. `builds_model` says that its line is
// known to make a model's state. For `blocks_per_call`, see rise_in_loop().
std::optional<LoopRise> rise_of(const ledger::StateImage& image, const ledger::TrendRow& trend,
                                bool builds_model, double blocks_per_call);

// Whether forward passes left their autograd graphs behind, and not only their results.
bool keeps_graphs(const ledger::StateImage& image);

// How much a site rose from one of those passes to the next.
std::optional<LoopRise> rise_by_graphs(const ledger::StateImage& image,
                                       const ledger::TrendRow& trend);

}  // namespace gpumemtrace::report
