// Reads the settings that describe the simulated machine.
#include "common/machine.h"

#include <cctype>
#include <cstdio>
#include <numeric>

#include "common/text.h"

namespace sim {
namespace {

// Smallest first. docs/simulator.md says where the figures come from.
// clang-format off
constexpr Model kModels[] = {
    {"rtx3060",   "NVIDIA GeForce RTX 3060 (simulated)", 12'622'168'064,  154 * kMiB,  8, 6,  28, 1536, 100},
    {"t4",        "Tesla T4 (simulated)",                15'095 * kMiB,   105 * kMiB,  7, 5,  40, 1024,  64},
    {"l4",        "NVIDIA L4 (simulated)",               23'612'293'120,  194 * kMiB,  8, 9,  58, 1536, 100},
    {"a10g",      "NVIDIA A10G (simulated)",             22'587 * kMiB,   256 * kMiB,  8, 6,  80, 1536, 100},
    {"rtx4090",   "NVIDIA GeForce RTX 4090 (simulated)", 25'250'627'584,  382 * kMiB,  8, 9, 128, 1536, 100},
    {"rtx3090",   "NVIDIA GeForce RTX 3090 (simulated)", 24'259 * kMiB,   265 * kMiB,  8, 6,  82, 1536, 100},
    {"rtx5090",   "NVIDIA GeForce RTX 5090 (simulated)", 33'668'857'856,  498 * kMiB, 12, 0, 170, 1536, 100},
    {"a100-40gb", "NVIDIA A100-SXM4-40GB (simulated)",   42'297'524'224,  436 * kMiB,  8, 0, 108, 2048, 164},
    {"l40s",      "NVIDIA L40S (simulated)",             45'589 * kMiB,   430 * kMiB,  8, 9, 142, 1536, 100},
    {"a6000",     "NVIDIA RTX A6000 (simulated)",        51'160'023'040,  271 * kMiB,  8, 6,  84, 1536, 100},
    {"h100-pcie", "NVIDIA H100 PCIe (simulated)",        81'008 * kMiB,   459 * kMiB,  9, 0, 114, 2048, 228},
    {"a100",      "NVIDIA A100 (simulated)",             84'990'623'744,  436 * kMiB,  8, 0, 108, 2048, 164},
    {"h100",      "NVIDIA H100 (simulated)",             85'045'379'072,  527 * kMiB,  9, 0, 132, 2048, 228},
    {"h100-nvl",  "NVIDIA H100 NVL (simulated)",         95'334 * kMiB,   527 * kMiB,  9, 0, 132, 2048, 228},
    {"gh200",     "NVIDIA GH200 (simulated)",            102'005'473'280, 527 * kMiB,  9, 0, 132, 2048, 228},
    {"h200",      "NVIDIA H200 (simulated)",             150'149'398'528, 527 * kMiB,  9, 0, 132, 2048, 228},
    {"b200",      "NVIDIA B200 (simulated)",             182'631 * kMiB,  586 * kMiB, 10, 0, 148, 2048, 228},
};
// clang-format on
static_assert(std::ranges::is_sorted(kModels, {}, &Model::total_bytes));

// Other names of a model, without their separators.
constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"rtxa6000", "a6000"}, {"a10080gb", "a100"}, {"a10080g", "a100"},  {"a10040g", "a10040gb"},
    {"h100sxm", "h100"},   {"h100sxm5", "h100"}, {"h10080gb", "h100"}, {"teslat4", "t4"}};

std::string without_separators(std::string_view key) {
  std::string result{key};
  std::erase_if(result, [](char c) { return c == '-' || c == '_' || c == ' '; });
  return result;
}

const Model* find_model(std::string_view key) {
  std::string wanted = without_separators(key);
  for (const auto& [alias, name] : kAliases) {
    if (wanted == alias) wanted = name;
  }
  for (const Model& model : kModels) {
    if (without_separators(model.key) == wanted) return &model;
  }
  return nullptr;
}

std::optional<double> unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view{"kmgt"}.find(unit.front());
  unit.remove_prefix(1);
  if (power == unit.npos || !(unit.empty() || unit == "ib" || unit == "b")) return std::nullopt;
  double bytes = 1;
  for (size_t i = 0; i <= power; ++i) bytes *= unit == "b" ? 1000 : 1024;
  return bytes;
}

std::optional<size_t> parse_size(std::string_view text) {
  double number = 0;
  const char* end = text.data() + text.size();
  auto [rest, error] = std::from_chars(text.data(), end, number, std::chars_format::fixed);
  if (error != std::errc{}) return std::nullopt;
  while (rest != end && *rest == ' ') ++rest;
  const auto unit = unit_bytes(lower_case({rest, end}));
  if (!unit) return std::nullopt;
  const double bytes = number * *unit;
  if (!(bytes >= 0 && bytes <= static_cast<double>(kMaxDeviceBytes))) return std::nullopt;
  return static_cast<size_t>(bytes);
}

// An entry is an index, or the start of exactly one device's UUID.
std::optional<int> find_device(const Machine& machine, std::string_view entry) {
  const auto index = parse_count(entry);
  std::optional<int> found;
  for (int device = 0; device < machine.device_count; ++device) {
    if (index == static_cast<size_t>(device)) return device;
    if (!entry.starts_with("GPU-") || !uuid_text(device).starts_with(entry)) continue;
    if (found) return std::nullopt;
    found = device;
  }
  return found;
}

}  // namespace

std::optional<Machine> parse_machine(std::string_view spec) {
  const std::string text = lower_case(spec.empty() ? "h100" : spec);
  std::string_view size = text;
  std::string_view key = take_item(size, ':');
  Machine machine;
  if (!key.empty() && std::isdigit(static_cast<unsigned char>(key.front())) != 0) {
    const auto count = parse_count(take_item(key, 'x'));
    if (!count || *count < 1 || *count > kMaxDevices) return std::nullopt;
    machine.device_count = static_cast<int>(*count);
  }
  const Model* model = find_model(key);
  if (model == nullptr) return std::nullopt;
  machine.model = *model;
  if (text.find(':') == text.npos) return machine;

  const auto size_bytes = parse_size(size);
  if (!size_bytes || *size_bytes < kMiB) return std::nullopt;
  machine.model.total_bytes = *size_bytes;
  machine.model.context_bytes = std::min(model->context_bytes, *size_bytes / 16);
  return machine;
}

const char* machine_syntax() {
  static const std::string& syntax = *new std::string([] {
    std::string keys;
    for (const Model& model : kModels) keys.append(keys.empty() ? "" : ", ").append(model.key);
    return "expected [COUNTx]MODEL[:SIZE], such as 4xh100:16GiB, with a COUNT from 1 to " +
           std::to_string(kMaxDevices) + ", a SIZE from 1MiB to 4096GiB and one of the models " +
           keys;
  }());
  return syntax.c_str();
}

const char* model_list() {
  static const std::string& list = *new std::string([] {
    std::string lines;
    for (const Model& model : kModels) {
      lines.append(model.key).append(" ").append(std::to_string(model.total_bytes));
      lines.append(" ").append(std::to_string(model.context_bytes)).append("\n");
    }
    return lines;
  }());
  return list.c_str();
}

std::optional<Machine> machine_from_environment() {
  auto machine = parse_machine(setting("GPUMEMTRACE_SIM"));
  if (!machine) {
    std::fprintf(stderr, "simulated GPU: bad GPUMEMTRACE_SIM: %s\n", machine_syntax());
    return std::nullopt;
  }
  const std::string_view others = setting("GPUMEMTRACE_SIM_OTHERS");
  if (others.empty()) return machine;
  const auto others_bytes = parse_size(others);
  if (!others_bytes || *others_bytes > machine->model.total_bytes) {
    std::fprintf(stderr,
                 "simulated GPU: bad GPUMEMTRACE_SIM_OTHERS: expected a size, such as 512MiB, of "
                 "at most the device's %zu bytes\n",
                 machine->model.total_bytes);
    return std::nullopt;
  }
  machine->others_bytes = *others_bytes;
  return machine;
}

std::vector<int> visible_devices(const Machine& machine) {
  std::vector<int> visible;
  const char* value = std::getenv("CUDA_VISIBLE_DEVICES");
  if (value == nullptr) {
    visible.resize(machine.device_count);
    std::iota(visible.begin(), visible.end(), 0);
    return visible;
  }
  // The list ends at its first invalid entry.
  for (std::string_view list = value; !list.empty();) {
    const auto device = find_device(machine, take_item(list, ','));
    if (!device || std::ranges::count(visible, *device) != 0) break;
    visible.push_back(*device);
  }
  return visible;
}

std::array<unsigned char, 16> uuid_bytes(int physical_index) {
  const auto index = static_cast<unsigned char>(physical_index);
  return {0x51, 0x3d, 0x00, index, 0x67, 0x70, 0x45, 0x6d, 0x85, 0x6d, 0, 0, 0, 0, 0, index};
}

std::string uuid_text(int physical_index) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = "GPU";
  const auto bytes = uuid_bytes(physical_index);
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += {kDigits[bytes[i] / 16], kDigits[bytes[i] % 16]};
  }
  return text;
}

}  // namespace sim
