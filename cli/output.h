// Where a command's result goes.
#pragma once

#include <unistd.h>

#include <string>

#include "base/files.h"
#include "base/text.h"

namespace gpumemtrace::cli {

inline bool is_stdout(const std::string& path) { return path.empty() || path == "-"; }

inline void write_output(const std::string& path, std::string_view content) {
  if (!is_stdout(path)) return write_file(path, content);
  const int error = write_all(STDOUT_FILENO, content);
  if (error != 0 && error != EPIPE) throw_cannot_write("standard output", error);
}

// A stderr that is closed or full is no reason to fail.
inline bool write_stderr(std::string_view text) { return write_all(STDERR_FILENO, text) == 0; }

inline void say(const std::string& line) { write_stderr("gpumemtrace: " + printable(line) + '\n'); }

}  // namespace gpumemtrace::cli
