// Turns a state image's modules and offsets into named frames.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ledger/state/image.h"
#include "report/report.h"

namespace gpumemtrace::report {

// Told of each module before it is read, since a large one can take seconds.
using Progress = std::function<void(size_t done, size_t total, std::string_view module)>;

class Symbols {
 public:
  Symbols(const ledger::StateImage& image, const Progress& progress);

  // Equal places in the source share one Frame, even when the compiler copied the call.
  Stack stack(ledger::StackId id) const;
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void read_module(uint32_t module, const std::vector<uint64_t>& offsets);
  std::shared_ptr<const Frame> share(Frame frame);

  const ledger::StateImage& image_;
  std::unordered_map<uint64_t, Stack> frames_at_;
  std::unordered_map<std::string, std::shared_ptr<const Frame>> shared_;
  std::vector<std::string> warnings_;
};

}  // namespace gpumemtrace::report
