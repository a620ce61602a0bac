// Turns return addresses and Python frames into the ledger's stacks.
#pragma once

#include <span>
#include <vector>

#include "ledger/catalog.h"
#include "preload/frameworks.h"
#include "preload/python_frames.h"
#include "preload/unwinder.h"

namespace gpumemtrace::preload {

struct CapturedStack {
  std::span<const Unwinder::Frame> frames;
  uint64_t hash = 0;
  size_t depth = 0;  // At 0, `frames` has the caller alone, and no stack is kept.
  const Interpreter* interpreter = nullptr;
};

// Works under the ledger's lock, on the thread whose stack it is.
class StackTable {
 public:
  struct Entry {
    ledger::StackId id = ledger::StackId::none;
    Caches caller_caches = Caches::nothing;
  };

  explicit StackTable(ledger::Catalog& catalog) : catalog_(catalog) {}

  Entry intern(const CapturedStack& stack);

 private:
  struct KnownModule {
    uintptr_t start = 0;
    uintptr_t end = 0;
    uintptr_t bias = 0;
    ledger::ModuleId id = ledger::ModuleId::none;
    Caches caches = Caches::nothing;
  };

  KnownModule module_of(uintptr_t address);
  std::vector<ledger::FrameRow> rows_of(const CapturedStack& stack);

  ledger::Catalog& catalog_;
  uint64_t generation_ = 0;
  std::vector<KnownModule> modules_;
  ledger::Map<uint64_t, Entry> known_;
};

}  // namespace gpumemtrace::preload
