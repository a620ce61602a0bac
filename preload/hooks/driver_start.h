// What happens when the driver starts, or fails to.
#pragma once

#include "preload/driver/cuda_api.h"
#include "preload/session/session.h"

namespace gpumemtrace::preload {

void before_driver_init();
void after_driver_init(CUresult status);
bool driver_was_initialized();

// Adds a warning if the status means that there is no GPU or no driver.
void explain_unusable_cuda(Session& session, int status);

}  // namespace gpumemtrace::preload
