// The loader itself is asked only what no module's headers show: whether a library that was opened
// later has joined the global scope.
#include "preload/host/symbol_search.h"

#include <algorithm>

#include "base/libraries.h"
#include "preload/host/dynamic_symbols.h"

namespace gpumemtrace::preload {

SymbolSearch::SymbolSearch(std::optional<Role> library, std::span<const std::string_view> names)
    : library_(library) {
  std::map<std::string, size_t, std::less<>> root_that_needs;
  bool is_after_us = false;
  for_each_module([&](const Module& module) {
    const size_t at = modules_.size();
    const std::string_view file = file_name(module.path);
    const auto needer = root_that_needs.find(file);
    const size_t root = needer != root_that_needs.end() ? needer->second : at;
    if (root == 0) last_of_program_ = at;
    modules_.push_back({module, module.needed(), root});
    by_file_name_.emplace(file, at);
    by_file_name_.emplace(module.soname(), at);
    for (const std::string& needed : modules_.back().needed)
      root_that_needs.emplace(file_name(needed), root);
    // A definition that comes before ours has had its turn, and has passed the call on to us.
    if (is_after_us) {
      const DynamicSymbols symbols(module);
      for (const std::string_view name : names) {
        if (void* function = symbols.exported(name)) definitions_[name].push_back({at, function});
      }
    }
    is_after_us = is_after_us || is_own_code(reinterpret_cast<const void*>(module.start));
    return false;
  });
}

size_t SymbolSearch::index_of(uintptr_t address) const {
  const auto holds = [&](const Loaded& it) { return it.module.contains(address); };
  return static_cast<size_t>(std::ranges::find_if(modules_, holds) - modules_.begin());
}

size_t SymbolSearch::index_named(std::string_view path) const {
  const auto found = by_file_name_.find(file_name(path));
  return found != by_file_name_.end() ? found->second : modules_.size();
}

const Module* SymbolSearch::module_at(uintptr_t address) const {
  const size_t at = index_of(address);
  return at < modules_.size() ? &modules_[at].module : nullptr;
}

bool SymbolSearch::is_library(const Module& module) const {
  return !library_ || role_of(module.path) == *library_;
}

bool SymbolSearch::is_library(size_t module) const { return is_library(modules_[module].module); }

std::span<const SymbolSearch::Definition> SymbolSearch::definitions_of(
    std::string_view name) const {
  const auto found = definitions_.find(name);
  return found != definitions_.end() ? found->second : std::span<const Definition>();
}

// The scope is the root and its dependencies, breadth first.
const SymbolSearch::Definition* SymbolSearch::in_local_scope(
    size_t root, std::span<const Definition> all) const {
  std::vector<size_t> scope{root};
  for (size_t next = 0; next < scope.size(); ++next) {
    const auto found = std::ranges::find(all, scope[next], &Definition::module);
    if (found != all.end()) return &*found;
    for (const std::string& needed : modules_[scope[next]].needed) {
      const size_t at = index_named(needed);
      if (at < modules_.size() && std::ranges::count(scope, at) == 0) scope.push_back(at);
    }
  }
  return nullptr;
}

void* SymbolSearch::bound_for(uintptr_t caller, std::string_view name) const {
  const std::span<const Definition> all = definitions_of(name);
  if (all.empty()) return nullptr;
  const size_t at = index_of(caller);
  const bool is_global = came_with_program(all.front().module);
  if (at == modules_.size()) return is_global ? all.front().function : nullptr;

  // Symbol versions tie a caller to the release of the library that it was linked with.
  const auto as_linked = [&](const Definition& found) {
    for (const std::string& needed : modules_[at].needed) {
      const auto linked = std::ranges::find(all, index_named(needed), &Definition::module);
      if (linked != all.end() && is_library(linked->module) && is_library(found.module))
        return linked->function;
    }
    return found.function;
  };
  if (is_global) return as_linked(all.front());
  const size_t root = modules_[at].root;
  const Definition* local = came_with_program(at) ? nullptr : in_local_scope(root, all);
  // A library that became global after the caller was loaded came too late to be bound to.
  const auto could_come_first = [&](const Definition& it) {
    return local == nullptr || (it.module < root && as_linked(it) != as_linked(*local));
  };
  if (all.size() > 1 && std::ranges::any_of(all, could_come_first)) {
    const DlerrorKeeper keeper;
    const auto global = std::ranges::find(all, next_symbol(name.data()), &Definition::function);
    if (global != all.end() && could_come_first(*global)) return as_linked(*global);
  }
  return local != nullptr ? as_linked(*local) : nullptr;
}

void* SymbolSearch::only_definition(std::string_view name) const {
  const std::span<const Definition> all = definitions_of(name);
  return all.size() == 1 ? all.front().function : nullptr;
}

SymbolSearch::Guess SymbolSearch::guess(std::string_view name) const {
  std::vector<uintptr_t> importers;
  for_each_module([&](const Module& module) {
    const DynamicSymbols symbols(module);
    // A module that defines the function calls it through the loader too, as a rule.
    const bool is_stub = symbols.exported(name) != nullptr && !is_library(module) &&
                         !is_own_code(reinterpret_cast<const void*>(module.start));
    if (is_stub || symbols.imports(name)) importers.push_back(module.start);
    return false;
  });
  Guess guess;
  for (const uintptr_t importer : importers) {
    void* function = bound_for(importer, name);
    if (guess.function == nullptr) guess.function = function;
    guess.is_doubtful = guess.is_doubtful || (function != nullptr && function != guess.function);
  }
  const std::span<const Definition> all = definitions_of(name);
  if (guess.function == nullptr && !all.empty()) guess.function = all.front().function;
  return guess;
}

}  // namespace gpumemtrace::preload
