// The kernels and variables that code compiled by nvcc registers as it loads.
#pragma once

#include "runtime/driver_api.h"

namespace cudart {

struct Symbol {
  char* address;
  size_t size_bytes;
};

/// These load the owning program into the current context, if it is not there yet.
/// `kernel` is a kernel's host stub, or a cudaKernel_t.
CUfunction find_function(const void* kernel);
CUkernel find_kernel(const void* kernel);
Symbol find_symbol(const void* host_variable);

void unload_programs();

}  // namespace cudart
