// NCCL allocates most of a communicator's memory on threads of its own, where no frame says whose
// communicator it is.
#pragma once

#include <algorithm>

#include "base/libraries.h"
#include "report/report.h"

namespace gpumemtrace::report {

inline bool is_nccls(const Origin& origin) { return origin.owner == name_of(Owner::nccl); }

// Whether the stack reaches the start of its thread, and has only libraries' frames on the way.
// This needs the names of modules alone, which a stripped library has too.
inline bool is_on_nccls_thread(const Origin& origin) {
  if (!is_nccls(origin) || origin.stack.empty()) return false;
  const Role outermost = role_of(origin.stack.back()->module);
  return (outermost == Role::c_library || outermost == Role::threads) &&
         std::ranges::all_of(origin.stack, [](const auto& frame) {
           return is_plumbing(frame->module) || is_library(owner_of_module(frame->module));
         });
}

}  // namespace gpumemtrace::report
