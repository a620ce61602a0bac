// The built-in wrappers, and the user's patterns.
#include "report/query/wrappers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "report/query/patterns.h"
#include "report/symbols/names.h"

namespace gpumemtrace::report {
namespace {

// A frame is known by its function where it has a symbol, by its file where it is static or was
// inlined, and by its module where it was stripped. A folder's name alone is not enough, since a
// user's project may well lie in one that is named after the library.
constexpr auto wrapper_functions = std::to_array<std::string_view>(
    {"Kokkos::*", "ggml_*", "ggml::*", "alloc_tensor_range", "rmm::*", "thrust::*", "cub::*",
     "nvtxMem*", "__pyx_*_4cupy_*", "__pyx_*_13cupy_backends_*"});
constexpr auto wrapper_files = std::to_array<std::string_view>(
    {"*/Kokkos_*.hpp", "*/core/src/*/Kokkos_*.cpp", "*/ggml/src/*", "*/ggml-cuda/*",
     "*/ggml-alloc.c", "*/ggml-backend.cpp", "*/include/rmm/*", "*/cccl/thrust/*",
     "*/include/thrust/*", "*/thrust/thrust/*", "*/thrust/detail/*", "*/thrust/system/*",
     "*/cccl/cub/*", "*/include/cub/*", "*/cub/cub/*"});
constexpr auto wrapper_modules = std::to_array<std::string_view>(
    {"libkokkoscore.so*", "libkokkoscontainers.so*", "libggml*", "librmm.so*"});
constexpr auto wrapper_scripts =
    std::to_array<std::string_view>({"*-packages/cupy/*", "*-packages/cupyx/*", "*-packages/rmm/*",
                                     "*/cupy/_*/*", "*/cupy/cuda/*"});

bool matches_one_of(const auto& globs, std::string_view text) {
  return std::ranges::any_of(globs, [&](std::string_view glob) { return matches(glob, text); });
}

}  // namespace

void parse_wrappers(std::string_view list, Wrappers& into) {
  constexpr size_t most_pattern_bytes = 1000;
  Wrappers found;
  for (size_t start = 0; start < list.size();) {
    const size_t end = std::min(list.find(';', start), list.size());
    const std::string_view pattern = trim(list.substr(start, end - start));
    start = end + 1;
    if (pattern.empty()) continue;
    if (pattern.find_first_not_of("^$") == pattern.npos) throw Error("a pattern is empty");
    if (pattern.size() > most_pattern_bytes)
      throw Error(fmt::format("a pattern is longer than {} bytes", most_pattern_bytes));
    if (pattern.starts_with("leak:") && !pattern.starts_with("leak::"))
      throw Error("write the pattern without leak: before it");
    found.emplace_back(pattern);
  }
  if (found.empty()) throw Error("there is no pattern");
  add_wrappers(into, found);
}

void add_wrappers(Wrappers& into, const Wrappers& more) {
  for (const std::string& pattern : more) {
    if (std::ranges::find(into, pattern) == into.end()) into.push_back(pattern);
  }
}

bool is_builtin_wrapper(const Frame& frame) {
  if (frame.python) return matches_one_of(wrapper_scripts, frame.file);
  if (frame.function == "main") return false;
  return matches_one_of(wrapper_functions, frame.function) ||
         (frame.function.starts_with("_Z") &&
          matches_one_of(wrapper_functions, short_name(frame.function))) ||
         matches_one_of(wrapper_files, frame.file) || matches_one_of(wrapper_modules, frame.module);
}

// A user may well copy the name as a table shows it.
bool matches_wrapper(const Frame& frame, std::string_view pattern) {
  const FramePattern parsed(pattern);
  return parsed.matches(frame) || parsed.matches(short_name(frame.function));
}

bool is_wrapper(const Frame& frame, const Wrappers& patterns) {
  return is_builtin_wrapper(frame) ||
         std::ranges::any_of(patterns, [&](auto& it) { return matches_wrapper(frame, it); });
}

}  // namespace gpumemtrace::report
