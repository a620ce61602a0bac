// NVTX ranges, received through injection: NVTX 3 is header-only and cannot be interposed.
#pragma once

#include <string>

namespace gpumemtrace::preload {

inline constexpr const char* nvtx_variable = "NVTX_INJECTION64_PATH";

// The library that will get the ranges in our place, or "".
std::string rival_nvtx_tool();

}  // namespace gpumemtrace::preload
