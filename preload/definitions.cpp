// Repeats the loader's search with our own exports left out: first the global scope, and then the
// scope of the dlopen() that brought the caller in.
#include "preload/definitions.h"

#include <dlfcn.h>

#include <algorithm>

#include "ledger/owner.h"
#include "preload/append_only.h"
#include "preload/loader.h"
#include "preload/thread_state.h"

namespace gpumemtrace::preload {
namespace {

std::string_view prefix_of(Library library) {
  constexpr std::array<std::string_view, 3> prefixes{"libcuda.so", "libcudart", "libcupti"};
  return prefixes.at(static_cast<size_t>(library));
}

class Search {
 public:
  Search(Library library, uintptr_t caller) : prefix_(prefix_of(library)) {
    const size_t at = modules_.index_of(caller);
    if (at < modules_.size()) {
      caller_ = modules_[at].module;
      root_ = modules_[at].root;
      if (!modules_.came_with_program(at)) local_ = open_if_loaded(modules_[root_].module.path);
      for (const std::string& needed : modules_[at].needed) {
        if (linked_ == nullptr && is_copy(needed)) linked_ = open_if_loaded(needed);
      }
    } else {
      // Generated code has no module, so its page stands for one.
      caller_.start = caller & ~uintptr_t{0xFFF};
      caller_.end = caller_.start + 0x1000;
    }
    for (const auto& loaded : modules_) {
      if (any_copy_ == nullptr && is_copy(loaded.module.path))
        any_copy_ = open_if_loaded(loaded.module.path);
    }
  }
  // The libraries themselves stay referenced, but the caller must remain free to be unloaded.
  ~Search() {
    if (local_ != nullptr) real_dlclose(local_);
  }
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;

  const Module& caller() const { return caller_; }

  void* find(const char* name) const {
    void* found = next_symbol(name);
    // A library that became global after the caller was loaded came too late to be bound to.
    if (found == nullptr || (local_ != nullptr && place_of(found) > root_)) {
      if (void* local = definition_in(local_, name)) found = local;
    }
    // Symbol versions tie a caller to the release that it was linked with, among several.
    if (found == nullptr || is_copy(path_of(found))) {
      if (void* linked = definition_in(linked_, name)) found = linked;
    }
    // The caller may have reached us by a tail call, or through a pointer.
    return found != nullptr ? found : definition_in(any_copy_, name);
  }

  // The last resort for such a caller. The module that is found stays referenced.
  void* find_anywhere(const char* name) const {
    for (const auto& loaded : modules_) {
      void* handle = open_if_loaded(loaded.module.path);
      if (void* found = definition_in(handle, name)) return found;
      if (handle != nullptr) real_dlclose(handle);
    }
    return nullptr;
  }

 private:
  bool is_copy(std::string_view path) const { return ledger::file_name(path).starts_with(prefix_); }
  size_t place_of(const void* code) const { return modules_.index_of(key_of(code)); }

  std::string_view path_of(const void* code) const {
    const size_t at = place_of(code);
    return at < modules_.size() ? std::string_view(modules_[at].module.path) : "";
  }

  // A definition that comes before ours has had its turn, and has passed the call on to us.
  void* definition_in(void* handle, const char* name) const {
    void* found = handle != nullptr ? real_dlsym(handle, name) : nullptr;
    return found != nullptr && place_of(found) > own_place_ ? found : nullptr;
  }

  LoadOrder modules_;
  size_t own_place_ = place_of(reinterpret_cast<const void*>(&prefix_of));
  std::string_view prefix_;
  Module caller_;
  size_t root_ = 0;
  void* local_ = nullptr;
  void* linked_ = nullptr;
  void* any_copy_ = nullptr;
};

struct Binding {
  uintptr_t start;
  uintptr_t end;
  Library library;
  std::atomic<bool> is_current;
  Binding* next;
  std::string path;
  Definitions definitions;
};
constinit AppendOnly<Binding> bindings;

[[gnu::noinline]] Binding& bind(Library library, uintptr_t caller) {
  const Scoped keeps_errno(errno, errno);
  const Scoped inside(this_thread.in_profiler, true);
  const DlerrorKeeper keeper;
  const Search search(library, caller);
  const Module& module = search.caller();
  Binding* binding = bindings.find([&](const Binding& it) {
    return it.start == module.start && it.end == module.end && it.library == library &&
           it.path == module.path;
  });
  if (binding == nullptr)
    binding = &bindings.add(new Binding{module.start, module.end, library, {}, {}, module.path});
  for (size_t at = 0; at < api_count; ++at) {
    if (library_of(static_cast<Api>(at)) == library)
      binding->definitions.functions[at] = search.find(api_names[at].data());
  }
  if (library == Library::runtime) {
    binding->definitions.get_device =
        reinterpret_cast<decltype(&cudaGetDevice)>(search.find("cudaGetDevice"));
  }
  binding->is_current = true;
  return *binding;
}

}  // namespace

const Definitions& Definitions::of(Library library, uintptr_t caller) {
  const Binding* known = bindings.find([&](const Binding& it) {
    return caller >= it.start && caller < it.end && it.library == library &&
           it.is_current.load(std::memory_order_acquire);
  });
  return (known != nullptr ? *known : bind(library, caller)).definitions;
}

void* Definitions::look_again(Api api, uintptr_t caller) {
  std::atomic<void*>& function = bind(library_of(api), caller).definitions.functions[index(api)];
  if (function != nullptr) return function;
  const Scoped keeps_errno(errno, errno);
  const DlerrorKeeper keeper;
  return function = Search(library_of(api), caller).find_anywhere(api_names[index(api)].data());
}

bool Definitions::any() { return !bindings.empty(); }

void Definitions::forget_unloaded() {
  const LoadOrder modules;
  bindings.for_each([&](Binding& binding) {
    const size_t at = modules.index_of(binding.start);
    const auto is_gone = [&](const std::atomic<void*>& function) {
      return function != nullptr && modules.index_of(key_of(function.load())) == modules.size();
    };
    if (at == modules.size() || modules[at].module.path != binding.path ||
        std::ranges::any_of(binding.definitions.functions, is_gone)) {
      binding.is_current = false;
    }
  });
}

}  // namespace gpumemtrace::preload
