// User objects: a program's own data, whose destructor runs when no graph needs it any more.
#pragma once

#include <map>
#include <memory>

#include "driver/call.h"

namespace sim {

struct UserReferences {
  std::shared_ptr<void> object;
  size_t count = 0;
};

/// What one holder has retained. A copy retains the same objects.
using UserObjects = std::map<CUuserObject, UserReferences>;

}  // namespace sim
