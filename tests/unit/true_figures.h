// What a generated program did, and the figures that follow from that. It shares no logic with the
// ledger: it keeps every block, and adds them up from the start for each question.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace gpumemtrace::generated {

inline constexpr uint64_t never = UINT64_MAX;

// The paths of some ranges, each with those of its ancestors.
using Paths = std::set<std::string>;

struct TrueBlock {
  enum class Type : uint8_t { device, cached, tensor, custom, stream, registered };
  Type type;
  int device;
  uint64_t size_bytes;
  uint64_t born;
  // The ranges that the block is in. An observer can tell only that it is in the `sure` ones, and
  // in no others than the `possible` ones.
  Paths actual, sure, possible;
  uint64_t freed = never;
  bool is_segment = false;  // Some block lies inside it.
};

// The figures of the program up to one moment.
class Truth {
 public:
  using Type = TrueBlock::Type;

  Truth(const std::vector<TrueBlock>& blocks, uint64_t until) {
    std::map<uint64_t, std::pair<const TrueBlock*, int>> changes;
    for (const TrueBlock& block : blocks) {
      if (block.born <= until) changes[block.born] = {&block, 1};
      if (block.freed <= until && block.freed != never) changes[block.freed] = {&block, -1};
    }
    for (const auto& [moment, change] : changes) add(*change.first, change.second);
  }

  uint64_t live_bytes(Type type) const { return live_.contains(type) ? live_.at(type) : 0; }

  uint64_t peak_bytes() const {
    uint64_t bytes = 0;
    for (const auto& [device, level] : devices_) bytes = std::max(bytes, level.peak_bytes);
    return bytes;
  }

  // The highest peak of bytes in use among the selected regions, on any one device.
  struct RegionPeak {
    uint64_t actual_bytes, least_bytes, most_bytes;
  };
  RegionPeak highest_region(auto&& is_selected) const {
    const auto highest = [&](const Regions& regions) {
      uint64_t bytes = 0;
      for (const auto& [key, level] : regions) {
        if (is_selected(key.first)) bytes = std::max(bytes, level.peak_bytes);
      }
      return bytes;
    };
    return {highest(actual_), highest(sure_), highest(possible_)};
  }

 private:
  struct Level {
    uint64_t live_bytes = 0;
    uint64_t peak_bytes = 0;

    void add(uint64_t bytes) { peak_bytes = std::max(peak_bytes, live_bytes += bytes); }
  };
  using Regions = std::map<std::pair<std::string, int>, Level>;

  void add(const TrueBlock& block, int sign) {
    const uint64_t bytes = sign > 0 ? block.size_bytes : -block.size_bytes;
    live_[block.type] += bytes;
    if (block.type == Type::stream || block.type == Type::registered) return;
    if (block.type == Type::device || block.type == Type::cached) devices_[block.device].add(bytes);
    if (block.is_segment) return;
    for (const std::string& path : block.actual) actual_[{path, block.device}].add(bytes);
    for (const std::string& path : block.sure) sure_[{path, block.device}].add(bytes);
    for (const std::string& path : block.possible) possible_[{path, block.device}].add(bytes);
  }

  std::map<Type, uint64_t> live_;
  std::map<int, Level> devices_;
  Regions actual_, sure_, possible_;
};

}  // namespace gpumemtrace::generated
