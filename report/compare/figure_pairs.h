// Pairs the figures of two runs, like with like, for `diff` and for the gate's baseline.
#pragma once

#include <vector>

#include "report/query/evidence.h"

namespace gpumemtrace::report {

enum class Unit : uint8_t { bytes, handles };

// A figure as the reports have it, and the range in which it is known to lie.
struct Measured {
  uint64_t value = 0;
  Reading reading;
  bool is_there = false;

  void raise_to(uint64_t other, const Reading& of_other);
};

struct FigurePair {
  std::string name;
  Unit unit = Unit::bytes;
  bool is_region = false;
  Measured before;
  Measured after;
};

inline constexpr const char* leaked_figure = "leaked";

// Of several processes, each figure is the highest. The regions come last.
using Reports = std::vector<const Report*>;
std::vector<FigurePair> pair_figures(const Reports& before, const Reports& after);

}  // namespace gpumemtrace::report
