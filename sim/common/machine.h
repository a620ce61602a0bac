// The simulated machine's GPUs, as GPUMEMTRACE_SIM and its companions describe them.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sim {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr size_t kGiB = 1024 * kMiB;
constexpr int kDriverVersion = 13000;
constexpr int kMaxDevices = 64;
constexpr size_t kMaxDeviceBytes = 4096 * kGiB;

struct Model {
  std::string_view key;
  const char* name;
  size_t total_bytes;
  size_t context_bytes;
  int major;
  int minor;
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_kib_per_multiprocessor;
};

struct Machine {
  Model model;
  int device_count = 1;
  size_t others_bytes = 0;  // held by other processes, on each device
};

/// Parses `[COUNTx]MODEL[:SIZE]`. The empty text is one h100.
std::optional<Machine> parse_machine(std::string_view spec);

/// Says what parse_machine accepts.
const char* machine_syntax();

/// A line of `KEY TOTAL_BYTES CONTEXT_BYTES` for each model, smallest first.
const char* model_list();

/// Explains a bad setting on stderr, and then returns nothing.
std::optional<Machine> machine_from_environment();

/// The physical indices that CUDA_VISIBLE_DEVICES leaves, in CUDA's order.
std::vector<int> visible_devices(const Machine& machine);

std::array<unsigned char, 16> uuid_bytes(int physical_index);
std::string uuid_text(int physical_index);

}  // namespace sim
