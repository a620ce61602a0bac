// What the rest of the driver needs of events.
#pragma once

#include "driver/context.h"

namespace sim {

void reclaim_events(const Context& context);

}  // namespace sim
