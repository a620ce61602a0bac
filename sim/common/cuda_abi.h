// NVIDIA's driver headers, with every ABI generation declared under its exported name.
#pragma once

#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>
