// Copies and memsets, for the parts of the driver that make them on a program's behalf.
#pragma once

#include "driver/step.h"

namespace sim {

void copy_now(CUdeviceptr to, CUdeviceptr from, size_t size_bytes);

Step copy_step(const CUDA_MEMCPY3D& request);
Step fill_step(const CUDA_MEMSET_NODE_PARAMS& request);

}  // namespace sim
