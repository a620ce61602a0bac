// Turns return addresses into the ledger's stacks of modules and offsets.
#pragma once

#include <span>
#include <vector>

#include "ledger/catalog.h"
#include "preload/unwinder.h"

namespace gpumemtrace::preload {

struct CapturedStack {
  std::span<const Unwinder::Frame> frames;
  uint64_t hash = 0;
};

// Works under the ledger's lock.
class StackTable {
 public:
  explicit StackTable(ledger::Catalog& catalog) : catalog_(catalog) {}

  ledger::StackId intern(const CapturedStack& stack);

 private:
  struct KnownModule {
    uintptr_t start;
    uintptr_t end;
    uintptr_t bias;
    ledger::ModuleId id;
  };

  ledger::FrameRow locate(uintptr_t return_address);

  ledger::Catalog& catalog_;
  uint64_t generation_ = 0;
  std::vector<KnownModule> modules_;
  ledger::Map<uint64_t, ledger::StackId> known_;
};

}  // namespace gpumemtrace::preload
