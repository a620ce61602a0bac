// A report as JSON, both ways.
#pragma once

#include <string>
#include <string_view>

#include "report/report.h"

namespace gpumemtrace::report {

std::string to_json(const Report& report);

// Throws Error, naming the field at fault. Unknown fields are ignored.
Report from_json(std::string_view text);

// A JSON string in plain ASCII. Invalid UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);

}  // namespace gpumemtrace::report
