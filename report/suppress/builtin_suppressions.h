// The one-time allocations of NVIDIA's libraries, which no program can free.
#pragma once

#include <string_view>

#include "report/report.h"

namespace gpumemtrace::report {

inline constexpr std::string_view builtin_prefix = "builtin:";

// The name of the built-in rule that covers the leak, or nothing.
std::string_view builtin_rule_for(const Origin& leak);

}  // namespace gpumemtrace::report
