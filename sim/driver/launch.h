// Kernels and host functions as steps of a stream or a graph.
#pragma once

#include "driver/step.h"

namespace sim {

/// `arguments` is read now, and only for the kernels that driver/probes.cpp knows.
Step kernel_step(CUfunction function, void** arguments);

/// A step that calls `function`, after the driver call that runs the step has dropped the lock.
Step host_step(CUhostFn function, void* data);

}  // namespace sim
