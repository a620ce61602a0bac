// Starts the session, and opens its state file when CUDA is first used.
#include "preload/session/session.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <mutex>

#include "base/descriptor.h"
#include "base/files.h"
#include "preload/host/host_memory.h"
#include "preload/host/log.h"
#include "preload/lifecycle.h"
#include "preload/nvtx/ranges.h"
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
  ledger.store.summary().started_unix_ns = process_state().started_unix_ns;
  // Ranges and the API may come before CUDA is used, and so before the other settings are read.
  settings = report::settings_from_environment({"GPUMEMTRACE_HOST_RSS", "GPUMEMTRACE_LIMIT"});
  if (settings.host_rss) ledger.ranges.measure_host_memory(host_rss_bytes);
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
    const ledger::CancellationOff uncancellable;
    report::add_to_manifest({getpid(), "", "", false});
  });
}

uint64_t Session::now_ns() const { return read_clock(CLOCK_MONOTONIC) - started_ns_; }
bool Session::is_own_process() const { return process.pid == getpid(); }

void Session::open() {
  const ledger::CancellationOff uncancellable;
  const Interpreter* python = Interpreter::find();
  Setup setup = Setup::read();
  const Access access(*this);
  if (uses_cuda()) return;
  static_cast<Setup&>(*this) = std::move(setup);
  interpreter = python;
  start_logging(settings.log);
  traces_events = settings.log == "trace";
  for (const std::string& complaint : settings.complaints) log(Level::error, complaint);

  ledger::Summary& summary = ledger.store.summary();
  summary.pid = process.pid;
  summary.rank = process.rank.value_or(-1);
  summary.host = ledger.catalog.text(process.host);
  summary.job = ledger.catalog.text(process.job);
  summary.cupti_reason = ledger.catalog.text("no cuInit was seen");
  summary.stack_depth = static_cast<uint32_t>(settings.stack_depth);
  for (const std::string& argument : process.command) ledger.catalog.add_argument(argument);
  for (size_t at = 0; at < api_count; ++at)
    api_strings[at] = ledger.catalog.text(base_name(static_cast<Api>(at)));
  if (const std::string rival = rival_nvtx_tool(); !rival.empty()) {
    ledger.catalog.warn("Regions are missing: NVTX_INJECTION64_PATH names another tool, " + rival +
                        ".");
  }
  attach_state_file();
  uses_cuda_.store(true, std::memory_order_release);
}

void Session::attach_state_file() {
  const char* temporary = std::getenv("TMPDIR");
  const std::string beside = report::is_stream(report_path)
                                 ? fmt::format("{}/gpumemtrace", temporary ? temporary : "/tmp")
                                 : report_path;
  std::string path;
  int error = EEXIST;
  for (int attempt = 1; error == EEXIST && attempt <= 1000; ++attempt) {
    path = report::state_path(beside, process.pid, attempt);
    error = ledger.store.attach(path);
  }
  if (error != 0) {
    ledger.catalog.warn(
        fmt::format("No state file could be made ({}: {}), so a kill would have lost this report.",
                    path, std::strerror(error)));
  }
  report::add_to_manifest({process.pid, ledger.store.path(), report_path, false});
  log(Level::info, fmt::format("recording to {}", error == 0 ? path : "memory"));
}

void Session::give_up(const char* cause) noexcept {
  if (stopped_early_)
    return;  // Those who waited for the interrupted thread have lost nothing more.
  if (!uses_cuda()) keep_start_failure("%s", cause);
  stop_recording();
  std::atomic_ref(ledger.store.summary().incomplete).store(1);
  try {
    const Access access(*this);
    ledger.catalog.warn(std::string("The profiler stopped recording: ") + cause + ".");
  } catch (const std::exception&) {
    return;  // The report is marked incomplete even so.
  }
}

void Session::stop_early() noexcept {
  stopped_early_ = true;
  stop_recording();
  if (this_thread.holds_ledger) lock_.abandon();
}

}  // namespace gpumemtrace::preload
