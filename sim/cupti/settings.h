// The options of GPUMEMTRACE_SIM_CUPTI.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sim::cupti {

struct Settings {
  bool valid = true;
  uint32_t version = 0;  // as cuptiGetVersion gives it
  size_t seed = 1;
  size_t drop_percent = 0;
  bool unknowns = false;
  bool drivers_own = false;
  bool busy = false;
};

/// The first call reads the variable, and explains a bad value on stderr.
const Settings& settings();

/// The version of the library that this code is linked into, unless the settings name another.
extern const uint32_t kOwnVersion;

}  // namespace sim::cupti
