// What happens when CUDA starts, and when the host wants CUPTI for itself.
#pragma once

#include "preload/session/session.h"

namespace gpumemtrace::preload {

void before_driver_init();
void after_driver_init(CUresult status);
bool driver_was_initialized();

// Adds a warning if the status means that there is no GPU or no driver.
void explain_unusable_cuda(Session& session, int status);

// `function` is the CUPTI function that the host is calling or looking up.
void yield_cupti(Api function);

}  // namespace gpumemtrace::preload
