// What the rest of the driver needs of arrays.
#pragma once

#include "driver/context.h"

namespace sim {

struct Rows {
  CUdeviceptr address;
  size_t pitch_bytes;
};

/// An array's elements are stored row by row, with no padding.
Rows rows_of(CUarray handle);

void reclaim_arrays(const Context& context);

}  // namespace sim
