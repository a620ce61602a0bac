// The functions are found by name in the module's symbol table, and their code is never read as
// instructions: a wrapper puts the first bytes back, and calls the function as it was.
#include "preload/static_runtimes.h"

#include <sys/mman.h>

#include <cstring>

#include "preload/append_only.h"
#include "preload/loader.h"
#include "preload/routes.h"
#include "report/elf_file.h"

namespace gpumemtrace::preload {

using Code = std::array<char, 16>;

struct Jump {
  void* function;
  Code original;
  Code to_wrapper;
  Jump* next;
};

namespace {

struct StaticRuntime {
  const MappedCode* code;
  bool is_watched;
  StaticRuntime* next;
};
constinit AppendOnly<StaticRuntime> static_runtimes;
constinit AppendOnly<Jump> jumps;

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

void write_code(void* function, const Code& code) {
  auto* start = static_cast<char*>(function);
  std::ranges::copy(code, start);
  __builtin___clear_cache(start, start + code.size());
}

bool add_jump(Api api, uintptr_t address) {
  auto* function = reinterpret_cast<void*>(address);
  void* wrapper = wrapper_around(api, function);
  const uintptr_t page = address & -static_cast<uintptr_t>(getpagesize());
  if (wrapper == nullptr || mprotect(reinterpret_cast<void*>(page), address + sizeof(Code) - page,
                                     PROT_READ | PROT_WRITE | PROT_EXEC) != 0) {
    return false;
  }
  auto* jump = new Jump{function, {}, jump_to(wrapper)};
  std::memcpy(jump->original.data(), function, sizeof(Code));
  write_code(function, jumps.add(jump).to_wrapper);
  return true;
}

bool watch(const MappedCode& code) {
  // NVIDIA's libraries are stripped, and the module may be gone, or its file may have changed.
  if (ledger::owner_of_module(code.path) != ledger::Owner::program || code.build_id.empty() ||
      !learn_code_at(code.start) || known_code_at(code.start) != &code) {
    return false;
  }
  const report::ElfFile file(code.path);
  if (file.build_id() != code.build_id) return false;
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
  return std::ranges::any_of(access->store.sites.rows(), [](const ledger::SiteRow& site) {
    return can_leak(site.kind) && site.live_bytes > 0 && site.owner == ledger::Owner::program;
  });
}

}  // namespace

void note_runtime_at(uintptr_t address) {
  const MappedCode* code = learn_code_at(address) ? known_code_at(address) : nullptr;
  if (code == nullptr || ledger::file_name(code->path).starts_with("libcudart")) return;
  if (static_runtimes.find([&](const StaticRuntime& it) { return it.code == code; }) == nullptr)
    static_runtimes.add(new StaticRuntime{code});
}

void watch_static_runtimes(Session& session) {
  // Code is changed only where a leak would otherwise be reported, and no thread can be running it.
  if (static_runtimes.empty() || other_threads_use_cuda()) return;
  if (!program_holds_memory(Access(session))) return;
  static_runtimes.for_each(
      [](StaticRuntime& it) { it.is_watched = it.is_watched || watch(*it.code); });
}

void note_unwatched_runtimes(Session& session) {
  const Access access(session);
  static_runtimes.for_each([&](const StaticRuntime& it) {
    if (!it.is_watched)
      access->catalog.note(ledger::NoteRow::Type::unwatched_runtime, it.code->path);
  });
}

JumpLifted::JumpLifted(void* function)
    : jump_(jumps.find([&](const Jump& it) { return it.function == function; })) {
  if (jump_ != nullptr) write_code(function, jump_->original);
}

JumpLifted::~JumpLifted() {
  if (jump_ != nullptr) write_code(jump_->function, jump_->to_wrapper);
}

}  // namespace gpumemtrace::preload
