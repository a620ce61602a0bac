// Tells the simulated CUPTI what happens inside the driver.
#pragma once

#include <vector>

#include "common/tool_link.h"

namespace sim {

bool tools_are_listening();

/// Stamps `notice`, and keeps it until the current call drops the lock.
void post(Notice notice);

void deliver(const std::vector<Notice>& notices);

}  // namespace sim
