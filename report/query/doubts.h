// The doubts that a report carries.
#pragma once

#include "ledger/state/doubts.h"
#include "report/report.h"

namespace gpumemtrace::report {

using ledger::Figure;

Doubt make_doubt(std::string_view cause, uint32_t figures, std::string text);

// Lists each cause of this set that the report lacks.
void add_doubts(Report& report, uint32_t causes);

// The user vouches that nothing which matters depends on the values that a dry run guessed.
inline constexpr std::string_view guessed_cause = "guessed";
void ignore_guesses(Report& report);

// Takes a set of Figures. A figure that this release does not know is taken to touch every figure.
bool touches(const Doubt& doubt, uint32_t figures);
inline bool touches(const Doubt& doubt, Figure figure) {
  return touches(doubt, ledger::set_of(figure));
}

const char* reason_for(PeakBounds::Why why);  // A clause.

bool has_doubt(const Report& report, ledger::Cause cause);

// Whether this name in the report stands for ranges of other names.
bool is_stand_in(const Report& report, std::string_view name);

}  // namespace gpumemtrace::report
