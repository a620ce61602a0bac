// What the rest of the driver needs of arrays.
#pragma once

#include "driver/context.h"

namespace sim {

struct Rows {
  CUdeviceptr address;
  size_t pitch_bytes;
  size_t height;  // the rows of one slice
};

/// An array's elements are stored row by row, with no padding.
Rows rows_of(CUarray handle);

/// Fails the call unless the handle is live.
void check_array(CUarray handle);
void check_array(CUmipmappedArray handle);

void reclaim_arrays(const Context& context);

}  // namespace sim
