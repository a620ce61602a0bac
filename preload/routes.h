// Hands out wrappers to code that looks functions up, by dlsym or by cuGetProcAddress.
#pragma once

#include "preload/cuda_api.h"

namespace gpumemtrace::preload {

// An exported wrapper forwards to the next definition, which may be another preload's. One that
// is handed out for a look-up forwards to the driver's, as the look-up would have.
enum class Route : uint8_t { exported, looked_up };
void* wrapper_of(Api api, Route route);

// Our wrapper, if `answer` is the driver's export of a function that we wrap. Else `answer`.
void* substitute(std::string_view asked_name, void* answer);

}  // namespace gpumemtrace::preload
