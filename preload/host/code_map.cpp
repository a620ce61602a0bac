// An entry is set aside when another module is found at its addresses, and taken up again if its
// own module comes back there.
#include "preload/host/code_map.h"

#include "preload/host/append_only.h"
#include "preload/host/loader.h"

namespace gpumemtrace::preload {
namespace {

struct CodeEntry {
  MappedCode code;
  std::atomic<bool> is_loaded;
  std::atomic<uint64_t> checked_generation;
  CodeEntry* next;
};
constinit AppendOnly<CodeEntry> code_entries;

CodeEntry* entry_at(uintptr_t address) {
  return code_entries.find([&](const CodeEntry& entry) {
    return address >= entry.code.start && address < entry.code.end && entry.is_loaded;
  });
}

}  // namespace

bool learn_code_at(uintptr_t address) {
  const uint64_t generation = code_generation();
  const CodeEntry* known = entry_at(address);
  if (known != nullptr && generation != 0 && known->checked_generation == generation) return true;
  const auto module = module_at(address);
  const MappedCode code = module ? MappedCode{module->start, module->end, module->bias,
                                              module->absolute_path(), module->build_id()}
                                 : MappedCode{address, address + 1};
  CodeEntry* same = nullptr;
  code_entries.for_each([&](CodeEntry& entry) {
    if (entry.code.start >= code.end || entry.code.end <= code.start) return;
    if (entry.code != code) {
      entry.is_loaded = false;
    } else if (same == nullptr) {
      same = &entry;
    }
  });
  if (!module) return false;
  if (same == nullptr) same = &code_entries.add(new CodeEntry{code});
  same->checked_generation = generation;
  same->is_loaded = true;
  return true;
}

const MappedCode* known_code_at(uintptr_t address) {
  const CodeEntry* entry = entry_at(address);
  return entry != nullptr ? &entry->code : nullptr;
}

}  // namespace gpumemtrace::preload
