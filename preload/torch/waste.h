// Finds the facts behind the diagnoses, during a visit. A result of false means that the work was
// too long to be finished.
#pragma once

#include "preload/torch/library.h"

namespace gpumemtrace::preload {

// The blocks that only garbage keeps alive, or only the tracebacks of this exception.
bool tell_keepers(Session& session, const Torch& torch, const python::Object& exception,
                  python::Deadline& deadline);

// The sizes of the tensors in blocks of pinned memory.
bool tell_pinned_tensors(Session& session, const Torch& torch, python::Deadline& deadline);

// How many streams have caches of their own.
bool tell_stream_caches(Session& session, const Torch& torch);

}  // namespace gpumemtrace::preload
