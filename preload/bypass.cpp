// A library opened with RTLD_DEEPBIND binds to the real functions, which its relocations show.
#include "preload/bypass.h"

#include <fmt/format.h>

#include <cstring>

#include "preload/driver.h"
#include "preload/loader.h"

namespace gpumemtrace::preload {
namespace {

constinit std::atomic<bool> unseen_init;
constinit std::atomic<const char*> unknown_function;

bool is_nvidias_own(const Module& module) {
  const std::string_view name = ledger::file_name(module.path);
  return name.starts_with("libcupti") || name.starts_with("libnvidia-") ||
         name.starts_with("libnvperf");
}

// Which is how a static runtime, or any code that finds the driver with dlsym, can be told.
bool mentions_the_driver(const Module& module) {
  for (const auto& header : std::span(module.headers, module.header_count)) {
    if (header.p_type != PT_LOAD || (header.p_flags & PF_R) == 0 || (header.p_flags & PF_W) != 0)
      continue;
    const std::string_view name = "libcuda.so";
    if (memmem(reinterpret_cast<const void*>(module.bias + header.p_vaddr), header.p_filesz,
               name.data(), name.size())) {
      return true;
    }
  }
  return false;
}

__attribute__((no_sanitize("address", "thread"))) bool is_bound_past_us(const Module& module,
                                                                        const Driver& driver) {
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(module.dynamic_address(DT_SYMTAB));
  const char* names = module.dynamic_address(DT_STRTAB);
  const auto* real_lookup = reinterpret_cast<const void*>(real_dlsym_function());
  for (const auto& [table, size, skipped] :
       {std::tuple(DT_JMPREL, DT_PLTRELSZ, uintptr_t{0}),
        std::tuple(DT_RELA, DT_RELASZ, module.dynamic_value(DT_RELACOUNT))}) {
    const std::span relocations(reinterpret_cast<const ElfW(Rela)*>(module.dynamic_address(table)),
                                module.dynamic_value(size) / sizeof(ElfW(Rela)));
    for (const auto& relocation : relocations.subspan(std::min(skipped, relocations.size()))) {
      const ElfW(Sym)& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      const char* name = names + symbol.st_name;
      if (symbol.st_shndx != SHN_UNDEF || (name[0] != 'c' && name[0] != 'd')) continue;
      const auto bound = [&] {
        return *reinterpret_cast<const void* const*>(module.bias + relocation.r_offset);
      };
      if (std::strcmp(name, "dlsym") == 0 && bound() == real_lookup && mentions_the_driver(module))
        return true;
      if (std::strncmp(name, "cuMem", 5) != 0) continue;
      const auto hook = std::find(api_names.begin(), api_names.end(), name);
      if (hook != api_names.end() && bound() != nullptr &&
          bound() == driver.exported(static_cast<Api>(hook - api_names.begin()))) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace

void note_unseen_init(const Caller& caller) {
  // A profiler's CUPTI starts the driver by ways of its own, and allocates nothing of the
  // program's.
  for (const Unwinder::Frame& frame : thread_data().unwinder.unwind(caller, 64)) {
    const auto module = module_at(frame.return_address);
    if (module && is_nvidias_own(*module)) return;
  }
  unseen_init = true;
}

void note_unknown_function(Api api) {
  unknown_function = api_names[index(api)].data();
  if (Session* session = Session::existing(); session != nullptr && session->uses_cuda()) {
    with_session(report_unknown_function);
  }
}

void report_unknown_function(Session& session) {
  if (const char* name = unknown_function) {
    Access(session)->catalog.mark_incomplete(
        fmt::format("A look-up of {} gave a function that is none of the driver's exports, so "
                    "calls to it were not seen.",
                    name));
  }
}

void check_for_bypass(Session& session) {
  report_unknown_function(session);
  const Driver* driver = Driver::get();
  if (driver == nullptr || Access(session)->store.summary().cupti_state == ledger::CuptiState::on)
    return;
  std::string culprit = unseen_init ? "Some code" : "";
  for_each_module([&](const Module& module) {
    const bool is_the_driver = ledger::file_name(module.path).starts_with("libcuda.so");
    if (is_the_driver || is_nvidias_own(module) || !is_bound_past_us(module, *driver)) return false;
    culprit = module.path.empty() ? "The program" : ledger::file_name(module.path);
    return true;
  });
  if (culprit.empty()) return;
  Access(session)->catalog.mark_incomplete(
      culprit +
      " reached the driver past the hooks, as RTLD_DEEPBIND does, and CUPTI was not on to see it.");
}

}  // namespace gpumemtrace::preload
