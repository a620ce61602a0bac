// In a container, a process's paths mean something only under its own root, /proc/PID/root.
#pragma once

#include <string>
#include <string_view>

#include "ledger/state/image.h"

namespace gpumemtrace::report {

// Puts the root before the path of each module that is another file there than here.
void find_modules_under_root(ledger::StateImage& image, int pid);

// The "/proc/PID/root" that the path starts with, or "".
std::string root_in(std::string_view path);

}  // namespace gpumemtrace::report
