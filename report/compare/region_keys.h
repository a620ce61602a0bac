// Decides which regions of two runs are numbered calls of one region, and so compare as one.
#pragma once

#include <map>
#include <set>

#include "report/compare/figure_pairs.h"

namespace gpumemtrace::report {

class RegionKeys {
 public:
  // Names such as "layer 3" are never joined, except to meet a run that has only "layer #".
  enum class Parts : uint8_t { apart, joined_if_folded };

  RegionKeys(const Reports& before, const Reports& after, Parts parts);

  // The path with # for the numbers of each name that is joined.
  RegionPath key(const std::string& domain, const RegionPath& path) const;

  bool has_folded_parts() const { return has_folded_parts_; }

 private:
  // The names that differ only in their numbers, under one parent.
  struct Family {
    std::array<std::set<std::string>, 2> members;  // In each of the runs.
    bool repeats = false;                          // One of them was entered more than once.
  };
  using FamilyKey = std::pair<std::string, RegionPath>;

  bool joins(const std::string& name, const Family& family);

  Parts parts_;
  std::set<FamilyKey> joined_;
  bool has_folded_parts_ = false;
};

}  // namespace gpumemtrace::report
