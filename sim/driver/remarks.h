// Passes on what a dry run did not do or could not know. See common/dry_run.h.
#pragma once

#include "common/dry_run.h"

namespace sim {

/// For code under the driver's lock: the listener hears of it once the lock has been dropped.
void remark_after_call(Remark remark, const char* text);

/// For code that holds no lock.
void make_remark(Remark remark, const char* text);

/// Whether the host has read any value that nothing computed.
bool has_guessed();

/// Whether the next launch or request for memory deserves a Remark::went_on.
bool awaits_more_work();

/// Delivers the remarks that the current driver call has made. It is called as the call ends.
void deliver_remarks();

}  // namespace sim
