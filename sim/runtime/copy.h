// What graphs need of copies.
#pragma once

#include "runtime/driver_api.h"

namespace cudart {

/// The runtime measures the width of an array in elements, and the driver in bytes.
CUDA_MEMCPY3D driver_copy(const cudaMemcpy3DParms& request);
cudaMemcpy3DParms runtime_copy(const CUDA_MEMCPY3D& request);

/// Fails the call unless the range lies within the variable.
char* in_symbol(const void* symbol, size_t offset_bytes, size_t size_bytes);

}  // namespace cudart
