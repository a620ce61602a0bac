// The constructor runs in every process under the preload, shells included, so it does little.
#include "preload/lifecycle.h"

#include <dlfcn.h>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "preload/loader.h"
#include "preload/log.h"
#include "preload/nvtx.h"
#include "preload/start_up.h"

namespace gpumemtrace::preload {
namespace {

constinit std::array<char, PATH_MAX> own_path{};

// bash has a setenv of its own, which does not work before its main().
void set_variable(const char* name, const char* value) {
  reinterpret_cast<int (*)(const char*, const char*, int)>(next_symbol("setenv"))(name, value, 1);
}

void claim_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0' || names_a_gpumemtrace(value))
    set_variable(name, own_path.data());
}

void after_fork_in_child() {
  fork_lock().unlock();
  Session::forget();
  forget_driver_init();
}

// Registered before the program starts, and tied to no library, so it runs after every static
// destructor and every other exit handler.
void at_exit(int status, void*) {
  const int gated_status = finish(status & 0xFF);
  // glibc carries on with the remaining handlers, and flushes stdio, under the new status.
  if (gated_status != (status & 0xFF)) std::exit(gated_status);
}

__attribute__((constructor)) void on_load() {
  const Scoped keeps_errno(errno, errno);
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
  pthread_atfork([] { fork_lock().lock(); }, [] { fork_lock().unlock(); }, after_fork_in_child);
  on_exit(at_exit, nullptr);
}

}  // namespace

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
