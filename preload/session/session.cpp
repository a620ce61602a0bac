// Starts the session, and opens its state file when CUDA is first used.
#include "preload/session/session.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <mutex>

#include "base/descriptor.h"
#include "base/files.h"
#include "preload/host/log.h"
#include "preload/host/own_library.h"
#include "preload/host/spare_heap.h"
#include "run/destination.h"
#include "run/manifest.h"

namespace gpumemtrace::preload {
namespace {

// It allocates nothing, since memory may be what is short.
void keep_start_failure(const char* format, auto detail) {
  auto& text = process_state().start_failure;
  if (text[0] == '\0') std::snprintf(text.data(), text.size(), format, detail);
}

}  // namespace

Session::Session() {
  started_ns_ = process_state().started_monotonic_ns;
  process.pid = getpid();
  measures_host_rss = settings.host_rss;
  ledger_.apply(event::BoundsKept{}, 0);
}

// Ranges and the API may come before CUDA is used, and so before the other settings are read.
std::unique_ptr<ledger::Recording> Session::make_recording_file() {
  settings = run::settings_from_environment(
      {"GPUMEMTRACE_HOST_RSS", "GPUMEMTRACE_LIMIT", "GPUMEMTRACE_RECORD"});
  if (settings.record.empty()) return nullptr;
  static_cast<Setup&>(*this) = Setup::read();
  return std::make_unique<ledger::Recording>([this] { open_recording_file(); });
}

void Session::open_recording_file() {
  if (recording_file_ == nullptr || !recording_file_->is_waiting()) return;
  const CancellationOff uncancellable;
  if (recording_path == report_path) recording_refusal_ = "it is the report's path";
  if (is_stream(recording_path)) recording_refusal_ = "it is not a regular file";
  if (!recording_refusal_.empty()) return recording_file_->fail(EINVAL);
  if (const std::string note = run::start_recording(*recording_file_, recording_path, process);
      !note.empty())
    write_to_stderr(note);
}

void Session::close_recording_file(const Access& access) {
  if (recording_file_ == nullptr) return;
  recording_file_->close();
  if (const int error = recording_file_->error()) {
    access.apply(event::Warning{
        fmt::format("The recording {} is missing or cut short: {}.", recording_path,
                    recording_refusal_.empty() ? std::strerror(error) : recording_refusal_)});
  }
}

Session* Session::create() {
  ProcessState& state = process_state();
  if (state.has_no_session) return nullptr;
  // A second copy of this library, preloaded after the first, only passes calls on.
  if (!is_preloaded()) state.has_no_session = true;
  const std::lock_guard lock(state.tables_lock);
  if (state.has_no_session || existing() != nullptr) return existing();
  note_process_start();
  try {
    state.session.store(new Session, std::memory_order_release);
  } catch (const ledger::NoAddressSpace& error) {
    keep_start_failure(
        "it needs %zu MiB of address space, and takes at most half of what `ulimit -v` allows",
        error.size_bytes >> 20);
  } catch (const std::exception& error) {
    keep_start_failure("%s", error.what());
  }
  state.has_no_session = existing() == nullptr;
  return existing();
}

void notice_missed_cuda_use() noexcept {
  ProcessState& state = process_state();
  const Session* session = Session::existing();
  if (session != nullptr ? session->uses_cuda() : !state.has_no_session) return;
  if (state.start_failure[0] == '\0' || state.missed_cuda_use.exchange(true)) return;
  as_profiler([&] {
    write_to_stderr("gpumemtrace: the profiler could not start, so nothing is traced or limited: ");
    write_to_stderr(state.start_failure.data());
    write_to_stderr("\n");
    const CancellationOff uncancellable;
    run::add_to_manifest({getpid(), "", "", false});
  });
}

uint64_t Session::now_ns() const { return read_clock(CLOCK_MONOTONIC) - started_ns_; }
bool Session::is_own_process() const { return process.pid == getpid(); }

void Session::open() {
  const CancellationOff uncancellable;
  if (open_files() && after_opening != nullptr) after_opening(*this);
}

// Returns false if another thread has done it.
bool Session::open_files() {
  const Interpreter* python = Interpreter::find();
  Setup setup = Setup::read();
  const Access access(*this);
  if (uses_cuda()) return false;
  static_cast<Setup&>(*this) = std::move(setup);
  interpreter = python;
  start_logging(settings.log);
  traces_events = settings.log == "trace";
  for (const std::string& complaint : settings.complaints) log(Level::error, complaint);

  using Note = ledger::NoteRow::Type;
  access.apply(event::ProcessStart{process_state().started_unix_ns, process.pid,
                                   process.rank.value_or(-1), process.host, process.job,
                                   static_cast<uint32_t>(settings.stack_depth), process.launch});
  access.apply(event::CuptiChange{ledger::CuptiState::off, "no cuInit was seen"});
  for (const std::string& word : process.command) access.apply(event::Note{Note::argument, word});
  for (const std::string& rule : settings.suppressions.rules)
    access.apply(event::Note{Note::suppression, rule});
  if (!settings.step_range.empty())
    access.apply(event::Note{Note::step_range, settings.step_range});
  for (const std::string& pattern : settings.wrappers)
    access.apply(event::Note{Note::wrapper, pattern});
  if (settings.suppressions.builtin == true) access.apply(event::Note{Note::builtin_suppressions});
  if (const std::string rival = rival_nvtx_tool(); !rival.empty()) {
    access.apply(event::Doubt{ledger::Cause::ranges_taken, ", " + rival + "."});
  }
  run::retire_earlier_report(report_path, process);
  attach_state_file(access);
  open_recording_file();
  uses_cuda_.store(true, std::memory_order_release);
  was_ever_opened = true;
  return true;
}

void Session::attach_state_file(const Access& access) {
  std::string path;
  const auto attach_beside = [&](const std::string& report) {
    int error = EEXIST;
    for (int attempt = 1; error == EEXIST && attempt <= 1000; ++attempt) {
      path = run::state_path(report, process.pid, attempt);
      error = ledger_.attach(path);
    }
    return error;
  };
  int error = is_stream(report_path) ? ENOTDIR : attach_beside(report_path);
  if (error != 0) error = attach_beside(run::spare_path(process.pid, ".json"));
  if (error != 0) {
    access.apply(event::Warning{
        fmt::format("No state file could be made ({}: {}), so a kill would have lost this report.",
                    path, std::strerror(error))});
  }
  is_in_manifest = run::add_to_manifest({.pid = process.pid,
                                         .state_path = state().path(),
                                         .report_path = report_path,
                                         .summary = summary}) &&
                   error == 0;
  log(Level::info, fmt::format("recording to {}", error == 0 ? path : "memory"));
}

void Session::give_up(const char* cause) noexcept {
  if (has_stopped_)
    return;  // Recording has stopped already, so a thread that timed out has lost nothing.
  if (!uses_cuda()) keep_start_failure("%s", cause);
  stop_recording();
  ledger_.mark_incomplete();
  try {
    Access(*this).apply(event::Loss{std::string("The profiler stopped recording: ") + cause + "."});
  } catch (const std::exception&) {
    return;  // The report is marked incomplete even so.
  }
}

void Session::stop_early() noexcept {
  has_stopped_ = true;
  stop_recording();
  if (this_thread.holds_ledger) lock_.abandon();
}

LateFacts Session::record_exit(int exit_status) {
  stop_recording();
  try {
    // The lock is never released, so no thread that is about to record a call changes the state.
    const Access& access = *new Access(*this);
    const bool stopped_early = has_stopped_.exchange(true);
    lock_.abandon();
    if (const int error = state().file_error(); error != 0 && !state().path().empty()) {
      access.apply(event::Warning{
          fmt::format("The state file could not grow ({}), so a kill would have lost the rest.",
                      std::strerror(error))});
    }
    if (stopped_early) access.apply(event::Note{ledger::NoteRow::Type::stopped_early});
    access.apply(event::ProcessExit{static_cast<uint8_t>(exit_status)});
    close_recording_file(access);
    return {};
  } catch (const LockAbandoned&) {
    nap(10'000'000);  // Another thread may be the holder, and be about to finish its event.
    return {exit_status};
  }
}

void LateFacts::add_to(ledger::StateImage& image) const {
  if (!exit_status) return;
  image.summary.exited = image.summary.has_exit_status = 1;
  image.summary.exit_status = static_cast<uint8_t>(*exit_status);
  image.notes.push_back({.type = ledger::NoteRow::Type::stopped_early});
}

void leave_interrupted_code() {
  Session* session = Session::existing();
  if (session == nullptr || !session->is_own_process()) return;
  // A handler may have no unwinding rules, but only a handler calls exit() beneath one of our
  // hooks.
  if (this_thread.busy || this_thread.runtime_call != nullptr || is_in_signal_handler()) {
    switch_to_spare_heap();
    process_state().exits_in_handler = true;
  }
  if (this_thread.in_profiler) return session->stop_early();
  // The frees of exit handlers and destructors are the program's, and not part of that call.
  this_thread = {.data = this_thread.data, .was_refused = this_thread.was_refused};
}

}  // namespace gpumemtrace::preload
