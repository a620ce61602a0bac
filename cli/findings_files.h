// The files to which a gate writes its findings. Commands that share one keep each other's
// failures.
#pragma once

#include "formats/findings.h"

namespace gpumemtrace::cli {

struct FindingsFiles {
  std::string junit_path;
  std::string markdown_path;
  formats::JunitOwner owner;

  bool needs_pid() const;
  // Fills in the placeholders of the paths. The functions below are for its result.
  FindingsFiles named_for(const report::Process& process) const;

  // Throws if either file is one of `inputs`, or the other of the two.
  void refuse_to_overwrite(const std::vector<std::string>& inputs) const;
  // Takes earlier verdicts out of the JUnit file, except those of the job's other ranks.
  void withdraw_earlier() const;
  void write(const std::vector<report::Finding>& findings) const;
};

}  // namespace gpumemtrace::cli
