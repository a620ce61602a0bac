// The size of a CUDA array. The driver pads arrays and will not say by how much, so this is an
// estimate from below.
#pragma once

#include "preload/driver/cuda_api.h"

namespace gpumemtrace::preload {

uint64_t array_size_bytes(const CUDA_ARRAY3D_DESCRIPTOR& array, unsigned levels);

}  // namespace gpumemtrace::preload
