// Reading and writing whole files. Every Error names the file.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

namespace gpumemtrace {

std::string read_file(const std::string& path, size_t most_bytes);

// Whether the path is a terminal, a pipe or the like, which is written to and never replaced.
bool is_stream(const std::string& path);

// Whether another process holds the file's lock, as the writer of a state file or a recording does.
bool is_being_written(const std::string& path);

// Whether the file can be read, and starts with these bytes.
bool file_starts_with(const std::string& path, std::string_view start);

// Returns 0 or an errno. It raises neither SIGPIPE nor SIGXFSZ.
int write_all(int fd, std::string_view content);

// Writes a new file beside `path` and returns its name, for the caller to move into place.
std::string write_temporary(const std::string& path, std::string_view content);

// A reader sees the old content or the new, never part of either.
void write_file(const std::string& path, std::string_view content);
void append_file(const std::string& path, std::string_view content);

[[noreturn]] void throw_cannot_write(const std::string& path, int error);

}  // namespace gpumemtrace
