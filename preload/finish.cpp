// The exit report. It makes no CUDA call, since the driver may be gone.
#include "preload/finish.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "base/descriptor.h"
#include "base/progress.h"
#include "base/text.h"
#include "preload/cuda/cuda_state.h"
#include "preload/cuda/cupti_policy.h"
#include "preload/hooks/bypass.h"
#include "preload/hooks/static_runtimes.h"
#include "preload/host/log.h"
#include "report/from_state/build.h"
#include "report/gate/gate.h"
#include "report/json/load.h"
#include "report/query/describe.h"
#include "run/ending.h"
#include "run/neighbours.h"

namespace gpumemtrace::preload {
namespace {

void add_closing_notes(Session& session) {
  check_at_exit(session);
  note_unwatched_runtimes(session);
  const Access access(session);
  cuda_of(session).shared_memory.warn_of_open_descriptors(access);
  if (session.settings.steps > 0 && access->state().summary().steps == 0 &&
      access->state().tensors.size() > 1) {
    access.apply(
        event::Warning{"The program ended before its first step did, so --steps did not stop it."});
  }
  if (const uint64_t count = cuda_of(session).late_frees) {
    access.apply(event::Warning{fmt::format(
        "{} came late, after CUDA had shut down, as in the destructor of a global object. CUDA "
        "returned an error, but the memory is counted as freed.",
        count_of(count, "free"))});
  }
}

report::Report build_with_progress(ledger::StateImage image) {
  ProgressLine line(STDERR_FILENO, write_to_stderr);
  return report::build_report(std::move(image),
                              [&](const std::string& status) { line.show(status); });
}

// A process that allocated nothing may be a launcher, or a helper of one that did. It answers for
// the processes that it started, and is excused by any other of its job that ran beside it.
// Returns whether it is excused.
bool add_rest_of_job(report::Gate& gate, const report::Process& own, const std::string& path) {
  bool is_excused = false;
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  for (const run::Neighbour& other :
       run::neighbours_in(folder, own.started_unix_s, [](auto&) { return true; })) {
    const report::Process& process = other.process;
    if (process.job != own.job || process.pid == own.pid ||
        (own.rank && process.rank != own.rank) || !run::ran_together(own, process) ||
        !other.has_allocated())
      continue;
    is_excused = true;
    // A process that is still running judges itself when it exits.
    if (process.started_unix_s < own.started_unix_s || process.ended == report::Ending::running)
      continue;
    try {
      gate.add(other.path, report::load_document(other.path));
    } catch (const Error& error) {
      gate.add({report::Outcome::cannot_vouch, "trace", error.what()});
    }
  }
  return is_excused;
}

report::Outcome judge(report::Report built, const Setup& setup) {
  const run::Settings& settings = setup.settings;
  std::vector<report::Finding> findings;
  if (settings.fail_on_leak) {
    report::Gate gate({.max_leak_bytes = 0}, settings.suppressions);
    if (traced_something(built) || !built.complete ||
        !add_rest_of_job(gate, built.process, setup.report_path)) {
      gate.add("", std::move(built));
    } else {
      gate.add(
          {report::Outcome::passed, "trace", "this process allocated nothing, and its job did"});
    }
    findings = std::move(gate).finish();
  }
  if (settings.cannot_pass) {
    findings.push_back(
        {report::Outcome::cannot_vouch, "settings", "a gate or limit setting was not valid"});
  }
  if (worst(findings) != report::Outcome::passed) write_to_stderr(to_text(findings));
  return worst(findings);
}

report::Outcome write_report(Session& session, int exit_status) {
  with_session(add_closing_notes);
  report::Report built = build_with_progress(session.finish(exit_status));
  // The state has these rules too, unless they were too many or too long for it.
  suppress(built, session.settings.suppressions);
  run::deliver(
      built,
      {session.report_path, session.summary, session.state_path(), session.state_file_is_whole()},
      write_to_stderr);
  return judge(std::move(built), session);
}

// It takes the place of any earlier report, which a gate would otherwise judge.
report::Outcome write_report_of_nothing() {
  const Setup setup = Setup::read();
  report::Report empty{.process = setup.process, .complete = false};
  empty.warnings = {
      fmt::format("The profiler could not start: {}.", process_state().start_failure.data())};
  empty.sources.cupti.reason = "the profiler could not start";
  run::deliver(empty, {setup.report_path, setup.summary}, write_to_stderr);
  return judge(std::move(empty), setup);
}

// The heap cannot be used, so this allocates nothing.
void explain_missing_report(const Session& session) {
  write_to_stderr(
      "gpumemtrace: exit() was called from a signal handler that had interrupted malloc(), so no "
      "report can be made here.\n");
  const std::string& state = session.state_path();
  if (state.empty()) return;
  for (const char* piece : {"The figures are kept: gpumemtrace report ", state.c_str(), "\n"})
    write_to_stderr(piece);
}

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

struct Job {
  Session* session;  // Null if the profiler could not start.
  int exit_status;
  report::Outcome outcome;
};

void* run_job(void* argument) noexcept {
  Job& job = *static_cast<Job*>(argument);
  as_profiler(
      [&] {
        job.outcome =
            job.session ? write_report(*job.session, job.exit_status) : write_report_of_nothing();
      },
      [](const std::exception& error) {
        for (const char* piece :
             {"gpumemtrace: the report could not be made: ", error.what(), "\n"})
          write_to_stderr(piece);
      });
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

bool run_on_a_large_stack(Job& job) {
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
  process_state().has_finished = true;
  const CancellationOff uncancellable;
  const bool is_gated = session != nullptr
                            ? session->settings.fail_on_leak || session->settings.cannot_pass
                            : may_be_gated();
  Job job{session, exit_status, is_gated ? report::Outcome::cannot_vouch : report::Outcome::passed};
  if (process_state().exits_inside_malloc) {
    if (session != nullptr) explain_missing_report(*session);
  } else if (has_a_large_stack() || !run_on_a_large_stack(job)) {
    run_job(&job);
  }
  return report::traced_exit_status(job.outcome, exit_status);
}

int finish_abruptly(int exit_status, bool was_forked) noexcept {
  Session* session = Session::existing();
  if (exit_status != 0 || session == nullptr || !session->is_own_process() ||
      !session->uses_cuda() || process_state().has_finished)
    return exit_status;
  // Destructors that never run might have freed what is live, but a forked worker never runs any.
  const bool can_report = !this_thread.in_profiler && !this_thread.busy &&
                          !is_in_signal_handler() && (was_forked || !holds_memory(*session));
  if (can_report) {
    flush_cupti_at_exit(0, nullptr);
    return finish(0);
  }
  if (!session->settings.fail_on_leak && !session->settings.cannot_pass) return 0;
  write_to_stderr(
      "CANNOT VOUCH leak: the process left by _exit(), before it could free its memory\n");
  return report::traced_exit_status(report::Outcome::cannot_vouch, 0);
}

}  // namespace gpumemtrace::preload
