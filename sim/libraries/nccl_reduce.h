// The arithmetic of NCCL's reductions, for the types that the host has.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

namespace sim::nccl {

enum Operation { kSum, kProduct, kMaximum, kMinimum, kAverage };  // This is ncclRedOp_t.

template <class T>
T combine(int operation, T a, T b) {
  // Integers wrap around, as they do on a GPU.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (operation == kMaximum) return std::max(a, b);
  if (operation == kMinimum) return std::min(a, b);
  if (operation == kProduct) return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
  return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
}

/// `row` holds one part from each of `ranks` ranks. The result is the size of one part.
template <class T>
std::string reduce_as(int operation, const std::string& row, int ranks) {
  std::vector<T> values(row.size() / sizeof(T));
  std::memcpy(values.data(), row.data(), row.size());
  const size_t count = values.size() / ranks;
  for (size_t i = 0; i < count; ++i) {
    for (int rank = 1; rank < ranks; ++rank)
      values[i] = combine(operation, values[i], values[rank * count + i]);
    if (operation == kAverage) values[i] = static_cast<T>(values[i] / ranks);
  }
  return {reinterpret_cast<const char*>(values.data()), count * sizeof(T)};
}

using Reducer = std::string (*)(int operation, const std::string& row, int ranks);

/// Gives null for a custom operation, and for floats of 8 and 16 bits. `type` is an ncclDataType_t.
inline Reducer reducer_for(unsigned type, int operation) {
  if (operation < kSum || operation > kAverage) return nullptr;
  switch (type) {
    case 0: return reduce_as<int8_t>;
    case 1: return reduce_as<uint8_t>;
    case 2: return reduce_as<int32_t>;
    case 3: return reduce_as<uint32_t>;
    case 4: return reduce_as<int64_t>;
    case 5: return reduce_as<uint64_t>;
    case 7: return reduce_as<float>;
    case 8: return reduce_as<double>;
    default: return nullptr;
  }
}

}  // namespace sim::nccl
