// Reads a loaded module's table of dynamic symbols. Unlike dlsym, this takes no lock, and so cannot
// wait for a library's constructor that is in turn waiting for this thread.
#pragma once

#include <string_view>

#include "preload/host/loader.h"

namespace gpumemtrace::preload {

// The module must stay loaded meanwhile, as it does inside for_each_module().
class DynamicSymbols {
 public:
  explicit DynamicSymbols(const Module& module);

  // The module's own definition of the function, or null.
  void* exported(std::string_view name) const;
  bool imports(std::string_view name) const;

 private:
  void* definition_at(uint32_t index, std::string_view name) const;
  uint32_t unhashed_count() const;

  uintptr_t bias_;
  const ElfW(Sym) * symbols_;
  const char* names_;
  const ElfW(Versym) * versions_;
  const uint32_t* gnu_hash_;
  const uint32_t* old_hash_;
};

}  // namespace gpumemtrace::preload
