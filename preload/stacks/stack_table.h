// Turns return addresses and Python frames into the ledger's stacks.
#pragma once

#include <span>
#include <vector>

#include "base/large_map.h"
#include "base/libraries.h"
#include "ledger/ledger.h"
#include "preload/stacks/python_frames.h"
#include "preload/stacks/unwinder.h"

namespace gpumemtrace::preload {

struct CapturedStack {
  std::span<const Unwinder::Frame> frames;
  uint64_t hash = 0;
  size_t depth = 0;  // At 0, `frames` has the caller alone, and no stack is kept.
  const Interpreter* interpreter = nullptr;
  uint64_t python_hash = 0;  // Of the Python frames alone. It is 0 if there are none.
  const void* const* node_table = nullptr;  // The virtual table of the running autograd node.
};

// Works under the ledger's lock, on the thread whose stack it is.
class StackTable {
 public:
  struct Entry {
    ledger::StackId id = ledger::StackId::none;
    const KnownLibrary* caller = &known_library("");
  };

  explicit StackTable(ledger::Ledger& ledger) : ledger_(ledger) {}

  Entry intern(const CapturedStack& stack) {
    if (stack.frames.empty()) return {};
    const Entry* known = is_current() ? entries_.find(stack.hash) : nullptr;
    return known != nullptr ? *known : add_entry(stack);
  }

  // The site for this stack. `facts` stands for everything else that tells sites apart. The result
  // of `work_it_out` is remembered, which saves later events a look-up in the ledger.
  ledger::SiteId site(const CapturedStack& stack, uint64_t facts, auto&& work_it_out) {
    const uint64_t key = mix(stack.hash, facts);
    const ledger::SiteId* known = is_current() ? sites_.find(key) : nullptr;
    return known != nullptr ? *known : add_site(key, work_it_out);
  }

 private:
  struct KnownModule {
    uintptr_t start = 0;
    uintptr_t end = 0;
    uintptr_t bias = 0;
    ledger::ModuleId id = ledger::ModuleId::none;
    const KnownLibrary* library = &known_library("");
  };

  static constexpr size_t most_remembered = 2 * ledger::limits::sites;

  // A definition needs no time.
  auto define(const auto& definition) { return ledger_.apply(definition, 0); }
  bool is_current() const { return code_generation() == generation_; }
  void forget_if_stale();
  Entry add_entry(const CapturedStack& stack);
  [[gnu::noinline]] ledger::SiteId add_site(uint64_t key, auto&& work_it_out) {
    forget_if_stale();
    const ledger::SiteId site = work_it_out();
    return sites_[key] = site;
  }
  KnownModule module_of(uintptr_t address);
  std::vector<ledger::FrameRow> rows_of(const CapturedStack& stack);

  ledger::Ledger& ledger_;
  static constexpr uint64_t no_generation = UINT64_MAX;
  uint64_t generation_ = no_generation;  // That of the code which the three caches below describe.
  std::vector<KnownModule> modules_;
  // The keys of these two are hashes already.
  LargeMap<uint64_t, Entry, std::identity> entries_;
  LargeMap<uint64_t, ledger::SiteId, std::identity> sites_;
};

}  // namespace gpumemtrace::preload
