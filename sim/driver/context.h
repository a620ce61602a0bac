// Contexts, which own most of what a program creates.
#pragma once

#include <map>

#include "driver/device.h"

namespace sim {

/// What a program has set in a context. It lasts until the context ends.
struct ContextSettings {
  std::map<CUlimit, size_t> limits;
  size_t limit_bytes = 0;  // what those limits cost the device
  CUfunc_cache cache = CU_FUNC_CACHE_PREFER_NONE;
};

struct Context {
  Device* device;
  uint32_t id = 0;  // a new one each time the context becomes active
  unsigned flags = 0;
  int references = 0;
  bool active = false;
  std::vector<const Context*> peers;
  ContextSettings settings;
};

inline CUcontext handle_of(Context* context) { return reinterpret_cast<CUcontext>(context); }

/// These fail the call unless the context is active.
Context& current_context();
Context& get_context(CUcontext handle);

}  // namespace sim
