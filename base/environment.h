// Reads this process's environment.
#pragma once

#include <cstdlib>
#include <string>

namespace gpumemtrace {

// It is empty for a variable that is not set.
inline std::string value_of_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace gpumemtrace
