// Asks the interpreter which folders hold libraries, so that sites are named after the user's code.
#pragma once

#include "preload/session/session.h"

namespace gpumemtrace::preload::python {

// For each new site, whose stack may have files that were imported since the last one. The main
// thread is asked to answer. If the interpreter is not one that we know, the report says so.
void note_new_site(const Access& access);

// Answers at once, during a visit.
void tell_library_folders(Session& session);

}  // namespace gpumemtrace::preload::python
