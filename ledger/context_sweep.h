// Finds the blocks of a context that has ended, in short steps. Other events may come between the
// steps, so the ledger's lock need not be held throughout.
#pragma once

#include "ledger/ledger.h"

namespace gpumemtrace::ledger {

class ContextSweep {
 public:
  explicit ContextSweep(ContextId context) : context_(context) {}

  // An allocator's blocks belong to their segments, and not to a context.
  bool is_done() const { return context_ == ContextId::none || space_ == Space::allocators; }

  // Gives the event that ends the next block, if this step has found one.
  std::optional<event::BlockReclaimed> step(const Ledger& ledger) {
    if (taken_ < batch_.keys.size())
      return event::BlockReclaimed{space_, batch_.keys[taken_++], context_};
    taken_ = 0;
    if (batch_.next) {
      batch_ = ledger.blocks(space_).of_context(context_, *batch_.next);
    } else {
      space_ = static_cast<Space>(index(space_) + 1);
      batch_ = {.next = 0};
    }
    return {};
  }

 private:
  ContextId context_;
  Space space_{};
  BlockTable::Batch batch_{.next = 0};
  size_t taken_ = 0;
};

}  // namespace gpumemtrace::ledger
