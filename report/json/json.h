// A report as JSON, both ways.
#pragma once

#include <string>
#include <string_view>

#include "report/compare/diff.h"

namespace gpumemtrace::report {

// What the reader refuses, before it builds anything.
inline constexpr size_t most_json_bytes = size_t{256} << 20;
inline constexpr size_t most_json_depth = 64;
inline constexpr size_t most_json_values = 32'000'000;
inline constexpr size_t most_json_objects = 4'000'000;

// Throws Error for text that is past these limits.
void check_json_limits(std::string_view text);

// A report that would be larger than this is written with less detail (report/json/bounds.h). At
// this size it cannot be past any of the reader's limits.
inline constexpr size_t most_written_bytes = size_t{60} << 20;

// For a report or a job, this throws Error rather than give text that the reader would refuse.
std::string to_json(const Report& report);
std::string to_json(const Job& job);
std::string to_json(const Diff& diff);

// Throws Error, naming the field at fault. Unknown fields are ignored.
Document from_json(std::string_view text, const Wrappers& more_wrappers = {});

// A JSON string in plain ASCII. Invalid UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);

// A report begins with its process. This is empty if the text does not hold all of one.
std::optional<Process> process_from_start(std::string_view start);

}  // namespace gpumemtrace::report
