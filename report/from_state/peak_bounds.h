// The bounds of the peaks that the ledger could not count exactly.
#pragma once

#include "report/from_state/builder.h"

namespace gpumemtrace::report {

// For the account of a device's live bytes or of its bytes in use. It is empty for an exact peak,
// and for one that an earlier release marked as not exact.
std::optional<PeakBounds> bounds_of_account(const Builder& from, const ledger::AccountRow& account);

// `by_id` has one region for each of the state's, with its figures filled in.
void bound_regions(const Builder& from, std::vector<Region>& by_id);

}  // namespace gpumemtrace::report
