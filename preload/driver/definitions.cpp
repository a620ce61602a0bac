// Keeps each calling module's definitions, so that a call finds its target with no lock.
#include "preload/driver/definitions.h"

#include <algorithm>

#include "preload/driver/driver.h"
#include "preload/host/append_only.h"
#include "preload/host/thread_state.h"

namespace gpumemtrace::preload {
namespace {

Role role_played_by(Library library) {
  constexpr std::array roles{Role::driver, Role::runtime, Role::cupti};
  return roles.at(static_cast<size_t>(library));
}

struct Binding {
  uintptr_t start;
  uintptr_t end;
  Library library;
  std::atomic<bool> is_current;
  Binding* next;
  std::string path;
  Definitions definitions;
  // For the functions that are not in the module's scope. A library that is loaded or unloaded
  // later may change the best guess.
  struct Guess {
    std::atomic<void*> function;
    std::atomic<uint64_t> module_changes;
  };
  std::array<Guess, api_count> guesses;
};
constinit AppendOnly<Binding> bindings;

[[gnu::noinline]] Binding& bind(Library library, uintptr_t caller) {
  const Scoped keeps_errno(errno, errno);
  const Scoped inside(this_thread.in_profiler, true);
  constexpr std::string_view get_device = "cudaGetDevice";
  std::vector<std::string_view> names;
  for (size_t at = 0; at < api_count; ++at) {
    if (library_of(static_cast<Api>(at)) == library) names.push_back(api_names[at]);
  }
  if (library == Library::runtime) names.push_back(get_device);
  const SymbolSearch search(role_played_by(library), names);
  // A process has one driver, which static runtimes call through pointers. That must stay fast.
  const auto find = [&](std::string_view name) {
    void* bound = search.bound_for(caller, name);
    const bool may_guess = library == Library::driver || name == get_device;
    return bound == nullptr && may_guess ? search.only_definition(name) : bound;
  };

  // Generated code has no module, so its page stands for one.
  const uintptr_t page = caller & ~uintptr_t{0xFFF};
  const Module* found = search.module_at(caller);
  const Module module = found != nullptr ? *found : Module{.start = page, .end = page + 0x1000};
  Binding* binding = bindings.find([&](const Binding& it) {
    return it.start == module.start && it.end == module.end && it.library == library &&
           it.path == module.path;
  });
  if (binding == nullptr)
    binding = &bindings.add(new Binding{module.start, module.end, library, {}, {}, module.path});
  for (size_t at = 0; at < api_count; ++at)
    binding->definitions.functions[at] = find(api_names[at]);
  binding->definitions.get_device = reinterpret_cast<decltype(&cudaGetDevice)>(find(get_device));
  binding->is_current = true;
  return *binding;
}

Binding* known_binding(Library library, uintptr_t caller) {
  return bindings.find([&](const Binding& it) {
    return caller >= it.start && caller < it.end && it.library == library &&
           it.is_current.load(std::memory_order_acquire);
  });
}

Binding& binding_of(Library library, uintptr_t caller) {
  Binding* known = known_binding(library, caller);
  return known != nullptr ? *known : bind(library, caller);
}

}  // namespace

const Definitions& Definitions::of(Library library, uintptr_t caller) {
  return binding_of(library, caller).definitions;
}

void* Definitions::bound_to_driver(Api api, uintptr_t caller) noexcept {
  const Binding* known = known_binding(Library::driver, caller);
  const Driver* driver = Driver::if_loaded();
  if (known == nullptr || driver == nullptr) return nullptr;
  void* function = known->definitions.functions[index(api)].load(std::memory_order_relaxed);
  return function == driver->exported(api) ? function : nullptr;
}

SymbolSearch::Guess Definitions::look_again(Api api, uintptr_t caller) {
  const Scoped keeps_errno(errno, errno);
  const Scoped inside(this_thread.in_profiler, true);
  Binding::Guess& kept = binding_of(library_of(api), caller).guesses[index(api)];
  const uint64_t module_changes = load_count() + unload_count();
  if (kept.module_changes == module_changes) return {kept.function};
  const std::string_view name = api_names[index(api)];
  const SymbolSearch search(role_played_by(library_of(api)), {&name, 1});
  SymbolSearch::Guess found{search.bound_for(caller, name)};
  if (found.function == nullptr) found = search.guess(name);
  if (found.function == nullptr) {
    // Only the loader can resolve an indirect function.
    const DlerrorKeeper keeper;
    found.function = next_symbol(name.data());
  }
  kept.function = found.function;
  kept.module_changes = module_changes;
  return found;
}

bool Definitions::is_in_scope(Api api, uintptr_t caller) {
  const std::string_view name = api_names[index(api)];
  return next_symbol(name.data()) != nullptr ||
         SymbolSearch(role_played_by(library_of(api)), {&name, 1}).bound_for(caller, name) !=
             nullptr;
}

bool Definitions::any() { return !bindings.empty(); }

void Definitions::forget_unloaded() {
  const SymbolSearch search({}, {});
  bindings.for_each([&](Binding& binding) {
    const Module* module = search.module_at(binding.start);
    const auto is_gone = [&](const std::atomic<void*>& function) {
      return function != nullptr && search.module_at(key_of(function.load())) == nullptr;
    };
    if (module == nullptr || module->path != binding.path ||
        std::ranges::any_of(binding.definitions.functions, is_gone)) {
      binding.is_current = false;
    }
  });
}

}  // namespace gpumemtrace::preload
