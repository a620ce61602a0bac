// The strings behind NVTX's domain and registered-string handles.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpumemtrace::preload {

enum class NameType : uint8_t { domain, message };

// A copy of the text that lasts for ever, and across fork().
const char* keep_name(std::string_view name, NameType type);

}  // namespace gpumemtrace::preload
