// A stack is resolved when it is first seen, while its libraries are sure to be loaded.
#include "preload/stack_table.h"

#include <algorithm>

#include "preload/loader.h"

namespace gpumemtrace::preload {

ledger::FrameRow StackTable::locate(uintptr_t return_address) {
  const uintptr_t address = return_address - 1;  // Inside the call.
  auto known = std::find_if(modules_.begin(), modules_.end(), [&](auto& module) {
    return address >= module.start && address < module.end;
  });
  if (known == modules_.end()) {
    const auto module = module_at(address);
    if (!module) return {address, 0};
    known = modules_.insert(known, {module->start, module->end, module->bias,
                                    catalog_.module(module->absolute_path(), module->build_id())});
  }
  return {address - known->bias, index(known->id)};
}

ledger::StackId StackTable::intern(const CapturedStack& stack) {
  if (stack.frames.empty()) return ledger::StackId::none;
  const uint64_t generation = code_generation();
  if (generation != generation_ || generation == 0 || known_.size() > 2 * ledger::limits::sites) {
    generation_ = generation;
    modules_.clear();
    known_ = {};
  }
  if (const auto found = known_.find(stack.hash); found != known_.end()) return found->second;
  std::vector<ledger::FrameRow> rows;
  for (const Unwinder::Frame& frame : stack.frames) {
    // A wrapper of ours can be further up, when a library calls back into the program.
    if (!is_own_code(reinterpret_cast<const void*>(frame.return_address))) {
      rows.push_back(locate(frame.return_address));
    }
  }
  return known_[stack.hash] = catalog_.stack(rows);
}

}  // namespace gpumemtrace::preload
