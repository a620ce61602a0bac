// A figure as the reports have it, and the range in which it is known to lie.
#pragma once

#include <algorithm>
#include <map>

#include "report/query/evidence.h"

namespace gpumemtrace::report {

struct Measured {
  uint64_t value = 0;
  Reading reading;
  bool is_there = true;

  // Makes this the higher of two figures.
  void raise_to(const Measured& other) {
    value = std::max(value, other.value);
    reading.raise_to(other.reading);
    is_there = true;
  }
};

using ByDevice = std::map<int, Measured>;  // By ordinal.
using Reports = std::vector<const Report*>;

// Which of the two runs of a comparison some reports belong to.
enum class Run : uint8_t { before, after };

}  // namespace gpumemtrace::report
