// Starts the session, and opens its state file when CUDA is first used.
#include "preload/session.h"

#include <fmt/format.h>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "ledger/descriptor.h"
#include "preload/host_memory.h"
#include "preload/loader.h"
#include "preload/log.h"
#include "preload/nvtx.h"
#include "report/destination.h"
#include "report/files.h"
#include "report/manifest.h"

namespace gpumemtrace::preload {
namespace {

struct Start {
  uint64_t monotonic_ns;
  uint64_t unix_ns;
  std::array<char, PATH_MAX> folder;
};
constinit Start start{};

std::vector<std::string> command_line() {
  std::vector<std::string> arguments;
  try {
    const std::string all = report::read_file("/proc/self/cmdline", size_t{16} << 20);
    for (size_t at = 0; at < all.size(); at += arguments.back().size() + 1)
      arguments.emplace_back(&all[at]);
  } catch (const report::Error&) {
    arguments = {program_invocation_name};
  }
  return arguments;
}

// A relative path means the folder that the program was started in, wherever it goes later.
std::string place(const std::string& pattern, const report::Process& process) {
  const std::string path = report::expand_path(pattern, process).value_or(pattern);
  return path.starts_with('/') || start.folder[0] != '/' ? path
                                                         : start.folder.data() + ('/' + path);
}

}  // namespace

constinit std::atomic<Session*> Session::current_;

void note_process_start() {
  if (start.monotonic_ns != 0) return;
  start.monotonic_ns = read_clock(CLOCK_MONOTONIC);
  start.unix_ns = read_clock(CLOCK_REALTIME);
  if (start.folder[0] == '\0' && getcwd(start.folder.data(), start.folder.size()) == nullptr) {
    start.folder[0] = '\0';
  }
}

Session::Session() {
  note_process_start();
  started_ns_ = start.monotonic_ns;
  process.pid = getpid();
  process.started_unix_s = static_cast<double>(start.unix_ns) / 1e9;
  ledger.store.summary().started_unix_ns = start.unix_ns;
  // Ranges and the API may come before CUDA is used, and so before the other settings are read.
  settings = report::settings_from_environment({"GPUMEMTRACE_HOST_RSS", "GPUMEMTRACE_LIMIT"});
  if (settings.host_rss) ledger.ranges.measure_host_memory(host_rss_bytes);
}

Session& Session::create() {
  const std::lock_guard lock(fork_lock());
  if (existing() == nullptr) current_.store(new Session, std::memory_order_release);
  return *existing();
}

void Session::forget() {
  current_ = nullptr;
  start.monotonic_ns = 0;
  if (this_thread.data != nullptr) this_thread.data->ranges = {};
}

uint64_t Session::now_ns() const { return read_clock(CLOCK_MONOTONIC) - started_ns_; }
bool Session::is_own_process() const { return process.pid == getpid(); }

void Session::open() {
  const ledger::CancellationOff uncancellable;
  const Interpreter* python = Interpreter::find();
  const Access access(*this);
  if (uses_cuda()) return;
  interpreter = python;
  settings = report::settings_from_environment();
  start_logging(settings.log);
  traces_events = settings.log == "trace";
  for (const std::string& complaint : settings.complaints) log(Level::error, complaint);

  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const char* job = std::getenv(report::job_variable);
  process.host = host.data();
  process.job = job != nullptr ? job : report::new_job_id();
  process.rank = report::rank_from_environment();
  process.command = command_line();
  report_path = place(settings.output, process);
  summary_path = place(settings.summary, process);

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
  stop_recording();
  try {
    const Access access(*this);
    ledger.catalog.mark_incomplete(std::string("The profiler stopped recording: ") + cause + ".");
  } catch (const std::exception&) {
    return;  // The flag is set before the text is stored.
  }
}

}  // namespace gpumemtrace::preload
