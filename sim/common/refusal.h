// A function that is not simulated prints its name, and returns its library's "not supported".
#pragma once

#include "common/dry_run.h"

namespace sim {

template <class Status>
Status refuse(const char* name, Status not_supported) {
  tell(Remark::refusal, name);
  return not_supported;
}

}  // namespace sim
