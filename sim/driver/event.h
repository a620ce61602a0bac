// What the rest of the driver needs of events.
#pragma once

#include "driver/context.h"
#include "driver/step.h"

namespace sim {

/// The steps of a graph that record an event and wait for one.
Step record_step(CUevent handle);
Step wait_step(CUevent handle);

void reclaim_events(const Context& context);

}  // namespace sim
