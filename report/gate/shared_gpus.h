// The check of all the processes on each physical GPU.
#pragma once

#include <map>
#include <set>

#include "report/gate/finding.h"
#include "report/query/evidence.h"

namespace gpumemtrace::report {

class SharedGpus {
 public:
  void add(const Evidence& from);
  std::vector<Finding> check(uint64_t budget_bytes) const;

 private:
  struct Share {
    std::string process;
    Bounded peak;
    uint64_t peak_bytes = 0;
    uint64_t managed_bytes = 0;
    uint64_t pinned_bytes = 0;
  };
  struct Card {
    std::string name;
    std::string host;
    bool has_uuid = false;
    std::vector<Share> shares;
  };

  Bounded sum_of_peaks(const Card& card) const;

  std::map<std::string, Card> cards_;
  std::set<std::string> processes_;
};

}  // namespace gpumemtrace::report
