// Why a request of the program's could not be met. It is no failure of the profiler's.
#pragma once

#include <gpumemtrace/gpumemtrace.h>

#include <stdexcept>
#include <string>

namespace gpumemtrace::preload {

struct ApiError : std::runtime_error {
  ApiError(gpumemtrace_status code, const std::string& cause)
      : std::runtime_error(cause), status(code) {}
  gpumemtrace_status status;
};

}  // namespace gpumemtrace::preload
