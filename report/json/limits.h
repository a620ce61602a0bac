// What the reader of JSON refuses, since a few bytes of text can ask for a great deal of memory.
#pragma once

#include <cstddef>

namespace gpumemtrace::report {

inline constexpr size_t most_json_bytes = size_t{256} << 20;
inline constexpr size_t most_json_depth = 64;
inline constexpr size_t most_json_values = 32'000'000;
inline constexpr size_t most_json_objects = 4'000'000;

}  // namespace gpumemtrace::report
