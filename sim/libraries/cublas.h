// The values of cublasStatus_t that the stand-ins for cuBLAS and cuBLASLt return.
#pragma once

#include "libraries/stand_in.h"

constexpr int kNotInitialized = 1;
constexpr int kAllocationFailed = 3;
constexpr int kInvalidValue = 7;
