// Ends the program as sys.exit(0) would, so that its `finally` blocks and exit handlers run.
#pragma once

#include "preload/session/session.h"

namespace gpumemtrace::preload::python {

// Call this during a visit. The thread raises SystemExit at its next instruction. If it is not the
// main thread, that one does the same once this one has ended, or has come here again.
void stop_program(const Session& session);

}  // namespace gpumemtrace::preload::python
