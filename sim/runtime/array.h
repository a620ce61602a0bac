// The two APIs' ways to describe the elements of an array or a texture.
#pragma once

#include "runtime/driver_api.h"

namespace cudart {

CUarray_format format_of(const cudaChannelFormatDesc& channels);
unsigned count_of(const cudaChannelFormatDesc& channels);
cudaChannelFormatDesc channels_of(CUarray_format format, unsigned count);

/// 1 for no array, since linear memory is measured in bytes.
size_t element_bytes(cudaArray_const_t array);

}  // namespace cudart
