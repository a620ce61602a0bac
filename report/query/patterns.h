// Patterns in which * stands for any run of characters.
#pragma once

#include <string_view>

#include "report/report.h"

namespace gpumemtrace::report {

// The whole text must match.
bool matches(std::string_view pattern, std::string_view text);

// A path matches with or without its "[domain] ", and with its numbers or with # for each.
bool matches_region(std::string_view pattern, const std::string& domain, const RegionPath& path);

// Whether the origin lies in a matching region, or in a child of one.
bool is_within(std::string_view pattern, const Origin& origin);

}  // namespace gpumemtrace::report
