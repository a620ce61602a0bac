// The few calls into the driver that `doctor` makes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpumemtrace::cli {

struct DriverFacts {
  struct Device {
    std::string name;
    uint64_t total_bytes;
  };
  std::string path;   // Empty if the library does not load.
  std::string error;  // Why there is no library, or no device.
  int version = 0;
  std::vector<Device> devices;
};

DriverFacts examine_driver(const std::string& library);

// Allocates and frees one block, finding the functions as NVIDIA's runtime does.
inline constexpr size_t probe_bytes = 4242;
bool allocate_once();

}  // namespace gpumemtrace::cli
