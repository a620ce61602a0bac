// Files, lines and inlined calls, through elfutils' libdw, which is loaded only if it is there.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace gpumemtrace::report {

struct SourceLine {
  std::string function;  // Possibly mangled, possibly empty.
  std::string file;
  uint32_t line = 0;
};

bool has_line_reader();

// For each of the sorted addresses: the inlined calls, innermost first, then the function that
// holds them. Empty where the file does not say.
std::vector<std::vector<SourceLine>> source_lines(const std::string& path,
                                                  std::span<const uint64_t> addresses);

}  // namespace gpumemtrace::report
