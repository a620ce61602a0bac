// Host functions as steps of a stream or a graph.
#pragma once

#include "driver/call.h"

namespace sim {

/// An action that has `function` called once the driver call that runs the action drops the lock.
std::function<void()> host_action(CUhostFn function, void* data);

}  // namespace sim
