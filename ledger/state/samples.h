// How the samples of a trend are added up. A reader finishes the samples that were still pending.
#pragma once

#include "ledger/state/layout.h"

namespace gpumemtrace::ledger {

// A climb of this many rises is more than a batch or a window that fills and is emptied.
inline constexpr uint64_t rises_of_a_long_climb = 16;

inline void add_to_climbs(Climbs& climbs, const TrendStep& sample, uint64_t blocks) {
  Climb& climb = climbs.latest;
  if (climb.to.call != 0 && blocks > climbs.blocks) {
    climb.to = sample;
    climb.blocks += blocks - climbs.blocks;
    if (++climb.rises == rises_of_a_long_climb) ++climbs.long_count;
    if (climb.rises > climbs.longest.rises) climbs.longest = climb;
  } else if (climb.rises == 0 || blocks < climbs.blocks) {
    climb = {sample, sample};
  }
  climbs.blocks = blocks;
}

// How many steps have ended, with those from before the count of steps started again.
uint64_t step_ends(const auto& tables) { return tables.families[FamilyId::none].calls; }

}  // namespace gpumemtrace::ledger
