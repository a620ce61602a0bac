// Where a command's result goes.
#pragma once

#include <unistd.h>

#include <string>

#include "report/files.h"

namespace gpumemtrace::cli {

inline bool is_stdout(const std::string& path) { return path.empty() || path == "-"; }

inline void write_output(const std::string& path, std::string_view content) {
  if (!is_stdout(path)) return report::write_file(path, content);
  const int error = report::write_all(STDOUT_FILENO, content);
  if (error != 0 && error != EPIPE) report::throw_cannot_write("standard output", error);
}

}  // namespace gpumemtrace::cli
