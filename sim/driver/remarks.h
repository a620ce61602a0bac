// Passes on what a dry run did not do or could not know. See common/dry_run.h.
#pragma once

#include "common/dry_run.h"

namespace sim {

/// For code under the driver's lock: the listener hears of it once the lock has been dropped.
void remark_after_call(Remark remark, const char* text);

/// Delivers the remarks that the current driver call has made. It is called as the call ends.
void deliver_remarks();

}  // namespace sim
