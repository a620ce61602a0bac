// Chooses who makes the report: this process, the reporter, or the `run` that started it.
#include "preload/ending/finish.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/descriptor.h"
#include "base/files.h"
#include "preload/cuda/cupti_policy.h"
#include "preload/ending/exit_report.h"
#include "preload/ending/last_thread.h"
#include "preload/ending/reporter.h"
#include "preload/host/log.h"
#include "preload/stacks/unwinder.h"
#include "report/gate/gate.h"
#include "run/manifest.h"

namespace gpumemtrace::preload {
namespace {

// Whether the environment may ask for a gate, where the settings could not be read.
bool may_be_gated() {
  const char* value = std::getenv("GPUMEMTRACE_FAIL_ON_LEAK");
  bool is_on = value != nullptr && *value != '\0';
  if (is_on) as_profiler([&] { run::parse_switch(value, is_on); });
  return is_on;
}

bool holds_memory(Session& session) {
  bool holds = true;
  with_session([&](Session&) {
    const Access access(session);
    holds = std::ranges::any_of(access->state().sites.rows(), [](const ledger::SiteRow& site) {
      return (can_leak(site.kind) || is_owed(site.kind)) && !site.cached && site.live_bytes > 0;
    });
  });
  return holds;
}

// Whether our parent is `run`, and can read all that the report is made from once we are gone.
// A process further down makes its own report, since what comes after it may read that at once.
bool can_leave_report_to_run(const Session& session) {
  const ledger::StateStore& state = session.state();
  const auto is_shared = [root = fmt::format("/proc/{}/root", getppid())](const std::string& path) {
    std::error_code error;
    return !path.starts_with("/proc/") && std::filesystem::equivalent(path, root + path, error);
  };
  struct stat program {};
  return session.is_in_manifest && run::is_child_of_run() && !session.settings.is_gated() &&
         !is_stream(session.report_path) && state.file_error() == 0 && is_shared(state.path()) &&
         stat("/proc/self/exe", &program) == 0 && program.st_nlink > 0 &&
         std::ranges::all_of(state.modules.rows(), [&](const ledger::ModuleRow& module) {
           const char* path = state.text(module.path);
           return path[0] != '/' || is_shared(path);
         });
}

report::Outcome report_exit(Session& session, int exit_status) {
  with_session(add_closing_notes);
  const LateFacts facts = session.record_exit(exit_status);
  if (!facts.exit_status && can_leave_report_to_run(session)) return report::Outcome::passed;
  if (process_state().exits_in_handler)
    return claim_report() ? run_reporter(session, facts) : report::Outcome::passed;
  ledger::StateImage image = session.state().image();
  facts.add_to(image);
  return write_report(std::move(image), session.settings, destinations_of(session));
}

struct ReportJob {
  Session* session;  // Null if the profiler could not start.
  int exit_status;
  report::Outcome outcome;
};

void* run_job(void* argument) noexcept {
  ReportJob& job = *static_cast<ReportJob*>(argument);
  as_profiler(
      [&] {
        job.outcome =
            job.session ? report_exit(*job.session, job.exit_status) : write_report_of_nothing();
      },
      explain_missing_report);
  return nullptr;
}

// Reading debug information and demangling both recurse deeply.
constexpr size_t stack_bytes = size_t{4} << 20;

bool has_a_large_stack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return true;
  void* lowest = nullptr;
  size_t size_bytes = 0;
  pthread_attr_getstack(&attributes, &lowest, &size_bytes);
  pthread_attr_destroy(&attributes);
  const uintptr_t room_bytes = key_of(__builtin_frame_address(0)) - key_of(lowest);
  return room_bytes >= stack_bytes / 4 && room_bytes <= size_bytes;
}

bool run_on_a_large_stack(ReportJob& job) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_t thread{};
  const bool started = pthread_create(&thread, &attributes, run_job, &job) == 0;
  pthread_attr_destroy(&attributes);
  return started && pthread_join(thread, nullptr) == 0;
}

}  // namespace

int finish(int exit_status) noexcept {
  Session* session = Session::existing();
  if (session != nullptr && !session->is_own_process()) return exit_status;
  if (session != nullptr && !session->uses_cuda()) session = nullptr;
  if (session == nullptr && !process_state().missed_cuda_use) return exit_status;
  give_way_to_last_thread();
  const CancellationOff uncancellable;
  const bool is_gated = session != nullptr ? session->settings.is_gated() : may_be_gated();
  ReportJob job{session, exit_status,
                is_gated ? report::Outcome::cannot_vouch : report::Outcome::passed};
  // Asking about the stack uses the heap, and so does starting a thread.
  if (process_state().exits_in_handler || has_a_large_stack() || !run_on_a_large_stack(job))
    run_job(&job);
  give_way_to_last_thread();
  return report::traced_exit_status(job.outcome, exit_status);
}

int finish_abruptly(int exit_status, bool was_forked) noexcept {
  Session* session = own_session();
  if (session == nullptr) return exit_status;
  give_way_to_last_thread();
  if (process_state().is_reported) return exit_status;
  // Destructors that never run might have freed what is live, but a forked worker never runs any.
  if (exit_status == 0 && !this_thread.in_profiler && !this_thread.busy &&
      !is_in_signal_handler() && (was_forked || !holds_memory(*session))) {
    flush_cupti_at_exit(0, nullptr);
    return finish(0);
  }
  report_death(*session);
  if (exit_status != 0 || !session->settings.is_gated()) return exit_status;
  if (session->is_in_manifest)
    write_to_stderr(
        "CANNOT VOUCH leak: the process left by _exit(), before it could free its memory\n");
  return report::traced_exit_status(report::Outcome::cannot_vouch, 0);
}

void report_death(Session& session) noexcept {
  if (session.is_in_manifest) return;  // `run` makes the report from the state file.
  if (!become_last_thread()) return;
  session.stop_recording();
  // Another thread may be in the middle of an event.
  for (int naps = 0; naps < 200 && !this_thread.holds_ledger && session.state().is_changing();
       ++naps)
    nap(1'000'000);
  stop_other_threads();
  if (claim_report()) run_reporter(session, {});
}

}  // namespace gpumemtrace::preload
