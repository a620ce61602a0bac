// A report as JSON, both ways.
#pragma once

#include <string>
#include <string_view>

#include "report/compare/diff.h"
#include "report/json/limits.h"

namespace gpumemtrace::report {

// A report that would be larger than this is written with less detail (report/json/bounds.h). At
// this size it cannot be past any of the reader's limits.
inline constexpr size_t most_written_bytes = size_t{60} << 20;

// For a report or a job, this throws Error rather than give text that the reader would refuse.
std::string to_json(const Report& report);
std::string to_json(const Job& job);
std::string to_json(const Diff& diff);

// Throws Error, naming the field at fault. Unknown fields are ignored.
Document from_json(std::string_view text, const Wrappers& more_wrappers = {});

// The same, but it frees the text as soon as it can, which halves the memory for a large report.
Document consume_json(std::string text, const Wrappers& more_wrappers);

// A JSON string in plain ASCII. Invalid UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);

// A report begins with its process. This is empty if the text does not hold all of one.
std::optional<Process> process_from_start(std::string_view start);

}  // namespace gpumemtrace::report
