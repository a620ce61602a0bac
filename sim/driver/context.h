// Contexts, which own most of what a program creates.
#pragma once

#include "driver/device.h"

namespace sim {

struct Context {
  Device* device;
  uint32_t id = 0;  // a new one each time the context becomes active
  unsigned flags = 0;
  int references = 0;
  bool active = false;
  std::vector<const Context*> peers;
};

inline CUcontext handle_of(Context* context) { return reinterpret_cast<CUcontext>(context); }

/// These fail the call unless the context is active.
Context& current_context();
Context& get_context(CUcontext handle);

}  // namespace sim
