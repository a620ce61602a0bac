// Notices code that reaches the driver without passing our hooks.
#pragma once

#include "preload/session.h"

namespace gpumemtrace::preload {

// The driver is being initialized, and not through our cuInit.
void note_unseen_init(const Caller& caller);

// A look-up gave the host a memory function that is none of the driver's exports.
void note_unknown_function(Api api);
void report_unknown_function(Session& session);

// Marks the report incomplete for any of these, or for a library whose calls were bound past us,
// unless CUPTI has been on to see what they did.
void check_for_bypass(Session& session);

}  // namespace gpumemtrace::preload
