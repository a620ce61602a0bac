// The one-time allocations of NVIDIA's libraries, which no program can free.
#pragma once

#include <string_view>

#include "report/report.h"

namespace gpumemtrace::report {

inline constexpr std::string_view builtin_prefix = "builtin:";

// Who has called NCCL. Every communicator takes a block on its caller's thread, and holds it until
// it is destroyed. That block stands for the many that NCCL takes on threads of its own.
class NcclCallers {
 public:
  void add(const Origin& site, bool still_holds_memory);
  // Whether what NCCL still holds on its own threads can only be for PyTorch.
  bool are_only_pytorch() const { return has_pytorch_ && !has_another_; }

 private:
  bool has_pytorch_ = false;
  bool has_another_ = false;
};

// The name of the built-in rule that covers the leak, or nothing.
std::string_view builtin_rule_for(const Origin& leak, const NcclCallers& nccl_callers = {});

}  // namespace gpumemtrace::report
