// The functions are found by name in the module's symbol table. Each is written to once, and its
// code is never read or run again.
#include "preload/hooks/static_runtimes.h"

#include <sys/mman.h>

#include <cstring>

#include "base/descriptor.h"
#include "preload/hooks/routes.h"
#include "preload/host/append_only.h"
#include "preload/host/loader.h"
#include "preload/session/thread_data.h"
#include "report/symbols/elf_file.h"

namespace gpumemtrace::preload {

namespace {

using Code = std::array<char, 16>;

struct StaticRuntime {
  const MappedCode* code;
  bool is_watched;
  StaticRuntime* next;
};
constinit AppendOnly<StaticRuntime> static_runtimes;

Code jump_to(void* wrapper) {
  Code code{};
#if defined(__aarch64__)
  std::memcpy(code.data(), "\x50\x00\x00\x58\x00\x02\x1f\xd6", 8);  // ldr x16, .+8; br x16
  std::memcpy(code.data() + 8, &wrapper, sizeof wrapper);
#else
  std::memcpy(code.data(), "\xf3\x0f\x1e\xfa\x48\xb8", 6);  // endbr64; movabs $wrapper, %rax
  std::memcpy(code.data() + 6, &wrapper, sizeof wrapper);
  std::memcpy(code.data() + 14, "\xff\xe0", 2);  // jmp *%rax
#endif
  return code;
}

cudaError_t refuse_as_shut_down() { return cudaErrorCudartUnloading; }

bool add_jump(Api api, uintptr_t address) {
  void* wrapper = wrapper_around(api, reinterpret_cast<void*>(&refuse_as_shut_down));
  const uintptr_t page = address & -static_cast<uintptr_t>(getpagesize());
  const auto protect = [&](int access) {
    return mprotect(reinterpret_cast<void*>(page), address + sizeof(Code) - page,
                    PROT_READ | PROT_EXEC | access) == 0;
  };
  if (wrapper == nullptr || !protect(PROT_WRITE)) return false;
  auto* start = reinterpret_cast<char*>(address);
  std::ranges::copy(jump_to(wrapper), start);
  __builtin___clear_cache(start, start + sizeof(Code));
  protect(0);
  return true;
}

// In a runtime that is still working, this question changes nothing.
bool has_shut_down(const MappedCode& code, const report::ElfFile& file) {
  const Elf64_Sym* symbol = file.function_named("cudaGetDeviceCount");
  int count = 0;
  return symbol != nullptr && reinterpret_cast<decltype(&cudaGetDeviceCount)>(
                                  code.bias + symbol->st_value)(&count) == cudaErrorCudartUnloading;
}

bool watch(const MappedCode& code) {
  // NVIDIA's libraries are stripped, and the module may be gone, or its file may have changed.
  if (owner_of_module(code.path) != Owner::program || code.build_id.empty() ||
      !learn_code_at(code.start) || known_code_at(code.start) != &code) {
    return false;
  }
  const report::ElfFile file(code.path);
  if (file.build_id() != code.build_id || !has_shut_down(code, file)) return false;
  bool has_any = false;
  for (size_t at = 0; at < api_count; ++at) {
    const auto api = static_cast<Api>(at);
    if (library_of(api) != Library::runtime || !gives_back(api)) continue;
    const Elf64_Sym* symbol = file.function_named(api_names[at]);
    if (symbol == nullptr) continue;  // The linker has dropped it, since nothing calls it.
    if (symbol->st_size < sizeof(Code) || !add_jump(api, code.bias + symbol->st_value))
      return false;
    has_any = true;
  }
  return has_any;
}

bool program_holds_memory(const Access& access) {
  return std::ranges::any_of(access->state().sites.rows(), [](const ledger::SiteRow& site) {
    return can_leak(site.kind) && site.live_bytes > 0 && site.owner == Owner::program;
  });
}

// An exit handler. It does nothing to a runtime that is still working.
void watch_static_runtimes(int, void*) {
  leave_interrupted_code();
  // A runtime that a signal has interrupted cannot be asked anything.
  if (own_session() == nullptr || process_state().exits_in_handler) return;
  // Code is changed only where a leak would otherwise be reported, and no thread is using it.
  if (other_threads_use_cuda()) return;
  with_session([](Session& session) {
    if (!program_holds_memory(Access(session))) return;
    const CancellationOff uncancellable;
    static_runtimes.for_each(
        [](StaticRuntime& it) { it.is_watched = it.is_watched || watch(*it.code); });
  });
}

}  // namespace

void note_runtime_at(uintptr_t address) {
  const MappedCode* code = learn_code_at(address) ? known_code_at(address) : nullptr;
  if (code == nullptr || role_of(code->path) == Role::runtime) return;
  if (static_runtimes.find([&](const StaticRuntime& it) { return it.code == code; })) return;
  static_runtimes.add(new StaticRuntime{code});
  // The runtime is only now starting, so this is likely to run just after it has shut down.
  on_exit(watch_static_runtimes, nullptr);
}

void note_unwatched_runtimes(Session& session) {
  const Access access(session);
  static_runtimes.for_each([&](const StaticRuntime& it) {
    if (!it.is_watched)
      access.apply(event::Note{ledger::NoteRow::Type::unwatched_runtime, it.code->path});
  });
}

}  // namespace gpumemtrace::preload
