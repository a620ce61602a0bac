// NVML, where it is installed. It alone can read a device's used bytes before a context exists.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace gpumemtrace::preload {

std::optional<uint64_t> nvml_used_bytes(const std::string& uuid);

}  // namespace gpumemtrace::preload
