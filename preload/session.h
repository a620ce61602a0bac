// The one recording of this process, and the lock around it.
#pragma once

#include <atomic>
#include <cerrno>

#include "cupti/reconciler.h"
#include "ledger/ledger.h"
#include "preload/ballast.h"
#include "preload/brief_lock.h"
#include "preload/caps.h"
#include "preload/contexts.h"
#include "preload/event_clock.h"
#include "preload/graphs.h"
#include "preload/measurements.h"
#include "preload/pools.h"
#include "preload/shared_memory.h"
#include "preload/stack_table.h"
#include "preload/thread_state.h"
#include "report/report.h"
#include "report/settings.h"

namespace gpumemtrace::preload {

// It starts in memory, with the first NVTX range or CUDA call, and becomes visible (state file,
// messages, exit report) only with the first CUDA call. It is never destroyed.
class Session {
 public:
  static Session* existing() { return current_.load(std::memory_order_acquire); }
  static Session& get() {
    Session* session = existing();
    return session != nullptr ? *session : create();
  }
  // In a forked child, whose first call will start a session of its own.
  static void forget();

  bool uses_cuda() const { return uses_cuda_.load(std::memory_order_acquire); }
  void note_cuda_use() {
    if (!uses_cuda()) open();
  }

  bool recording() const { return recording_.load(std::memory_order_relaxed); }
  void stop_recording() { recording_ = false; }
  // The profiler itself failed. The host goes on.
  void give_up(const char* cause) noexcept;

  uint64_t now_ns() const;
  bool is_own_process() const;

  // These stay as they are once CUDA is in use.
  report::Settings settings;
  report::Process process;
  std::string report_path;
  std::string summary_path;
  bool traces_events = false;
  const Interpreter* interpreter = nullptr;

  // These are under the lock.
  ledger::Ledger ledger;
  StackTable stacks{ledger.catalog};
  cupti::Reconciler reconciler{ledger};
  std::array<ledger::StringId, api_count> api_strings{};
  Contexts contexts;
  Pools pools;
  SharedMemory shared_memory;
  Graphs graphs;
  Caps caps;
  Ballast ballast;
  Measurements measurements;

  // Whether calls need their start time, to be matched with CUPTI's records.
  alignas(64) std::atomic<bool> times_calls{false};
  std::atomic<int> timed_calls{0};  // Those that have not returned yet.

 private:
  friend class Access;
  Session();
  static Session& create();
  void open();
  void attach_state_file();

  static constinit std::atomic<Session*> current_;
  std::atomic<bool> uses_cuda_{false};
  std::atomic<bool> recording_{true};
  uint64_t started_ns_;
  alignas(64) BriefLock lock_;
  EventClock clock_;
};

// Holds the lock for one event. Never call the driver or the loader's dl functions under it.
class Access {
 public:
  explicit Access(Session& session);
  ~Access();
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;

  ledger::Ledger* operator->() const { return &session.ledger; }

  Session& session;
  uint64_t now_ns;
};

inline Access::Access(Session& locked) : session(locked) {
  this_thread.holds_ledger = true;
  session.lock_.lock();
  now_ns = session.clock_.now_ns(session.times_calls.load(std::memory_order_relaxed)) -
           session.started_ns_;
  ledger::Summary& summary = session.ledger.store.summary();
  ++summary.sequence;
  summary.latest_ns = now_ns;
  // Pairs with a reader in another process, which compares the sequence before and after.
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

inline Access::~Access() {
  std::atomic_ref sequence(session.ledger.store.summary().sequence);
  sequence.store(sequence.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  session.lock_.unlock();
  this_thread.holds_ledger = false;
}

// Runs profiler code on a host's thread: errno is kept, hooks beneath it only forward, and no
// exception leaves.
void with_session(auto&& work) {
  const Scoped keeps_errno(errno, errno);
  const Scoped busy(this_thread.busy, true);
  try {
    Session& session = Session::get();
    if (session.recording()) work(session);
  } catch (const std::exception& error) {
    if (Session* session = Session::existing()) session->give_up(error.what());
  }
}

// When the process started, and where. Called before the host runs, and again after a fork.
void note_process_start();

}  // namespace gpumemtrace::preload
