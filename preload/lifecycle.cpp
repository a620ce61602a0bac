// The constructor runs in every process under the preload, shells included, so it does little.
#include "preload/lifecycle.h"

#include <dlfcn.h>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "preload/driver/driver.h"
#include "preload/hooks/bypass.h"
#include "preload/hooks/loader_hooks.h"
#include "preload/host/loader.h"
#include "preload/host/log.h"
#include "preload/nvtx/ranges.h"

namespace gpumemtrace::preload {
namespace {

constinit std::array<char, PATH_MAX> own_path{};
constinit pid_t pid_behind_a_preload = 0;

// bash has a setenv of its own, which does not work before its main().
void set_variable(const char* name, const char* value) {
  reinterpret_cast<int (*)(const char*, const char*, int)>(next_symbol("setenv"))(name, value, 1);
}

void claim_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0' || names_a_gpumemtrace(value))
    set_variable(name, own_path.data());
}

void* next_exit() {
  static constinit std::atomic<void*> known;
  return known != nullptr ? known.load() : known = next_symbol("exit");
}

// With a preload ahead of us that passes nothing on, CUDA may have been used with no hook firing.
void notice_hidden_cuda_use() {
  const Session* existing = Session::existing();
  if (pid_behind_a_preload != getpid() || (existing != nullptr && existing->uses_cuda())) return;
  bool was_used = false;
  as_profiler([&] {
    int count = 0;
    const Driver& driver = Driver::get();
    was_used = driver.cuDeviceGetCount != nullptr && !look_ups_reach_us() &&
               driver.cuDeviceGetCount(&count) != CUDA_ERROR_NOT_INITIALIZED;
  });
  if (was_used) with_cuda_session([](Session&) {});
}

// Registered before the program starts, and tied to no library, so it runs after every static
// destructor and every other exit handler.
void at_exit(int status, void*) {
  leave_interrupted_code();
  notice_hidden_cuda_use();
  const int gated_status = finish(status & 0xFF);
  // glibc carries on with the remaining handlers, and flushes stdio, under the new status.
  if (gated_status != (status & 0xFF)) std::exit(gated_status);
}

__attribute__((constructor)) void on_load() {
  const Scoped keeps_errno(errno, errno);
  next_exit();  // Found now, so that exit() in a signal handler needs no loader.
  if (!is_preloaded()) return;
  note_process_start();
  remember_stderr();
  Dl_info info{};
  if (dladdr(own_path.data(), &info) != 0 && realpath(info.dli_fname, own_path.data()) != nullptr) {
    claim_variable(nvtx_variable);
    claim_variable("CUDA_INJECTION64_PATH");
  }
  if (std::getenv(report::job_variable) == nullptr)
    set_variable(report::job_variable, report::new_job_id().c_str());
  if (!preload_ahead().empty()) pid_behind_a_preload = getpid();
  register_fork_handlers();
  on_exit(at_exit, nullptr);
}

}  // namespace

void leave_interrupted_code() {
  Session* session = Session::existing();
  if (session == nullptr || !session->is_own_process()) return;
  ProcessState& state = process_state();
  state.exits_inside_malloc = is_inside_malloc();
  // A flush could wait for a lock that the interrupted call holds.
  if (this_thread.busy || this_thread.runtime_call != nullptr || state.exits_inside_malloc)
    state.holds_cupti = false;
  if (this_thread.in_profiler || state.exits_inside_malloc) return session->stop_early();
  // The frees of exit handlers and destructors are the program's, and not part of that call.
  this_thread = {.data = this_thread.data};
}

bool is_preloaded() {
  static constinit std::atomic<bool> known{false};
  if (known) return true;
  const DlerrorKeeper keeper;
  // A second copy, preloaded too, stays quiet.
  return known = is_own_code(first_symbol("gpumemtrace_version"));
}

bool names_a_gpumemtrace(const char* path) {
  return std::strcmp(path, own_path.data()) == 0 ||
         ledger::file_name(path).starts_with("libgpumemtrace");
}

}  // namespace gpumemtrace::preload

extern "C" __attribute__((visibility("default"))) const char* gpumemtrace_version() {
  return GPUMEMTRACE_VERSION;
}

extern "C" __attribute__((visibility("default"))) void exit(int status) noexcept {
  using namespace gpumemtrace::preload;
  leave_interrupted_code();
  reinterpret_cast<void (*)(int)>(next_exit())(status);
  __builtin_unreachable();
}

// The linker sends this library's calls of __cxa_atexit here, so the C++ library inside it has no
// static destructors. They would run before the report. They would also overflow glibc's first list
// of exit handlers, and exit() in a signal handler can hang where it frees a second one. Our own
// handlers are registered with on_exit().
extern "C" int __wrap___cxa_atexit(void (*)(void*), void*, void*) { return 0; }
