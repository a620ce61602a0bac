// The profiler's own messages, on stderr.
#pragma once

#include <string>
#include <string_view>

namespace gpumemtrace::preload {

enum class Level : uint8_t { trace, debug, info, warn, error };

void start_logging(const std::string& level);
void log(Level level, std::string_view message);

// Notes which file stderr is, before the host runs.
void remember_stderr();

// False if the host has since reused descriptor 2 for data of its own.
bool may_write_to_stderr();

// Returns whether it was allowed, and succeeded.
bool write_to_stderr(std::string_view text);

}  // namespace gpumemtrace::preload
