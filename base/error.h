// The error that every part but the hooks throws.
#pragma once

#include <stdexcept>

namespace gpumemtrace {

// Bad input or a failed write. The message names the file and the cause.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace gpumemtrace
