// Keeps track of the processes that outlive the program, so that a gate does not pass without them.
#pragma once

#include <set>
#include <vector>

#include "report/gate/finding.h"
#include "run/manifest.h"

namespace gpumemtrace::cli {

class Descendants {
 public:
  // From now on, a process whose parent ends becomes a child of this one.
  Descendants();

  // Waits a few seconds for those that still run, and longer for any that has started to use CUDA.
  void wait(run::Manifest& manifest) const;

  // Findings about those that still run and have no entry.
  std::vector<report::Finding> unjudged(const std::vector<run::ManifestEntry>& entries) const;

 private:
  std::vector<int> living() const;

  std::set<int> earlier_children_;  // A shell may have started some before it became `run`.
};

}  // namespace gpumemtrace::cli
