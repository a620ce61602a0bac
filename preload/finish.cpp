// The exit report. It makes no CUDA call, since the driver may be gone.
#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstring>

#include "ledger/descriptor.h"
#include "preload/bypass.h"
#include "preload/lifecycle.h"
#include "preload/log.h"
#include "report/build.h"
#include "report/destination.h"
#include "report/files.h"
#include "report/gate.h"
#include "report/manifest.h"
#include "report/table.h"
#include "report/text.h"

namespace gpumemtrace::preload {
namespace {

ledger::StateImage final_image(Session& session) {
  // A signal handler may call exit() while its thread is inside the ledger.
  const bool interrupted = this_thread.holds_ledger;
  if (!interrupted) with_session(check_for_bypass);
  session.stop_recording();
  std::optional<Access> access;
  if (!interrupted) access.emplace(session);
  ledger::StateStore& store = session.ledger.store;
  if (const int error = store.file_error(); error != 0 && !store.path().empty() && !interrupted) {
    session.ledger.catalog.warn(
        fmt::format("The state file could not grow ({}), so a kill would have lost the rest.",
                    std::strerror(error)));
  }
  store.summary().exited = 1;
  return store.image();
}

report::Report build_with_progress(const ledger::StateImage& image) {
  const auto start = std::chrono::steady_clock::now();
  bool shown = false;
  report::Report built =
      report::build_report(image, [&](size_t done, size_t total, std::string_view module) {
        if (std::chrono::steady_clock::now() - start < std::chrono::seconds(1) ||
            isatty(STDERR_FILENO) != 1)
          return;
        shown = write_to_stderr(
            fmt::format("\r\x1b[Kgpumemtrace: reading symbols, {} of {}: {}", done + 1, total,
                        report::fit(report::printable(ledger::file_name(module)), 40)));
      });
  if (shown) write_to_stderr("\r\x1b[K");
  return built;
}

// Returns the path that `gpumemtrace report` can open, or "".
std::string save(Session& session, const report::Report& built, std::string& problems) {
  const std::string& state = session.ledger.store.path();
  std::string path;
  try {
    path = report::publish(built, session.report_path);
    if (!state.empty()) unlink(state.c_str());
  } catch (const report::Error& error) {
    problems += "gpumemtrace: " + report::printable(error.what()) + '\n';
  }
  if (report::is_stream(path)) path.clear();
  report::finish_manifest(built, state, path);
  const bool state_is_whole =
      session.ledger.store.file_error() == 0 && access(state.c_str(), F_OK) == 0;
  return path.empty() && state_is_whole ? state : path;
}

void print_summary(const Session& session, const report::Report& built, const std::string& path,
                   std::string& problems) {
  const std::string& where = session.settings.summary;
  if (where == "off") return;
  if (where != "stderr") {
    try {
      return report::append_file(session.summary_path, report::to_table(built, {.path = path}));
    } catch (const report::Error& error) {
      problems += "gpumemtrace: " + report::printable(error.what()) + '\n';
    }
  }
  write_to_stderr(
      report::to_table(built, {.colour = report::wants_colour(STDERR_FILENO), .path = path}));
}

report::Outcome write_report(Session& session) {
  report::Report built = build_with_progress(final_image(session));
  suppress(built, session.settings.suppressions);
  std::string closing;
  const std::string path = save(session, built, closing);
  print_summary(session, built, path, closing);
  std::vector<report::Finding> findings;
  if (session.settings.fail_on_leak) {
    report::Gate gate({.max_leak_bytes = 0});
    gate.add("", std::move(built));
    findings = std::move(gate).finish();
  }
  if (session.settings.cannot_pass) {
    findings.push_back(
        {report::Outcome::cannot_vouch, "settings", "a gate or limit setting was not valid"});
  }
  if (worst(findings) != report::Outcome::passed) closing += to_text(findings);
  write_to_stderr(closing);
  return worst(findings);
}

struct Job {
  Session& session;
  report::Outcome outcome;
};

void* run(void* argument) noexcept {
  auto& [session, outcome] = *static_cast<Job*>(argument);
  const Scoped busy(this_thread.busy, true);
  try {
    outcome = write_report(session);
  } catch (const std::exception& error) {
    write_to_stderr("gpumemtrace: the report could not be made: ");
    write_to_stderr(error.what());
    write_to_stderr("\n");
  }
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
  const bool started = pthread_create(&thread, &attributes, run, &job) == 0;
  pthread_attr_destroy(&attributes);
  return started && pthread_join(thread, nullptr) == 0;
}

}  // namespace

int finish(int exit_status) noexcept {
  Session* session = Session::existing();
  if (session == nullptr || !session->uses_cuda() || !session->is_own_process()) return exit_status;
  const ledger::CancellationOff uncancellable;
  const bool is_gated = session->settings.fail_on_leak || session->settings.cannot_pass;
  Job job{*session, is_gated ? report::Outcome::cannot_vouch : report::Outcome::passed};
  if (this_thread.holds_ledger || has_a_large_stack() || !run_on_a_large_stack(job)) run(&job);
  return report::traced_exit_status(job.outcome, exit_status);
}

}  // namespace gpumemtrace::preload
