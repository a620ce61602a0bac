// A figure as the reports have it, and the range in which it is known to lie.
#pragma once

#include <algorithm>
#include <map>

#include "report/query/evidence.h"

namespace gpumemtrace::report {

struct Measured {
  uint64_t value = 0;
  Bounded bounded;
  bool is_there = true;

  // Makes this the higher of two figures.
  void raise_to(const Measured& other) {
    value = std::max(value, other.value);
    bounded.raise_to(other.bounded);
    is_there = true;
  }
};

using ByDevice = std::map<int, Measured>;  // By ordinal.
using Reports = std::vector<const Report*>;

// Which of the two runs of a comparison some reports belong to.
enum class Run : uint8_t { before, after };

inline Evidence evidence_of(const Report& report, Run run) {
  return Evidence(report, run == Run::before ? Stands::for_a_whole_run : Stands::for_itself);
}

}  // namespace gpumemtrace::report
