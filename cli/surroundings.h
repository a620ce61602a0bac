// Looks beside the reports that a command was given, for signs that they are stale or partial.
#pragma once

#include <map>
#include <set>

#include "report/compare/job.h"
#include "run/neighbours.h"

namespace gpumemtrace::cli {

class Surroundings {
 public:
  explicit Surroundings(const std::vector<std::string>& files);

  // Adds to a report what the files that were not given put in doubt, and returns those texts.
  std::vector<std::string> add_doubts(const std::string& file, report::Document& document);

 private:
  const std::vector<run::Neighbour>& others_in(const std::string& folder);

  std::set<std::string> given_;
  std::map<std::string, std::vector<run::Neighbour>> others_;
  std::set<std::string> mentioned_;
};

}  // namespace gpumemtrace::cli
