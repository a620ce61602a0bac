// The one recording of this process, and the lock around it.
#pragma once

#include <atomic>
#include <cerrno>

#include "cupti/reconciler.h"
#include "ledger/ledger.h"
#include "preload/api/ballast.h"
#include "preload/api/measurements.h"
#include "preload/caps/caps.h"
#include "preload/cuda/contexts.h"
#include "preload/cuda/graphs.h"
#include "preload/cuda/pools.h"
#include "preload/cuda/timed_calls.h"
#include "preload/cuda/virtual_and_ipc_memory.h"
#include "preload/host/brief_lock.h"
#include "preload/host/event_clock.h"
#include "preload/host/process_state.h"
#include "preload/host/thread_state.h"
#include "preload/session/setup.h"
#include "preload/stacks/stack_table.h"

namespace gpumemtrace::preload {

// It starts in memory, with the first NVTX range or CUDA call, and becomes visible (state file,
// messages, exit report) only with the first CUDA call. It is never destroyed.
class Session : public Setup {
 public:
  static Session* existing() {
    const ProcessState* state = the_process_state.load(std::memory_order_acquire);
    return state != nullptr ? state->session.load(std::memory_order_acquire) : nullptr;
  }
  // Null if none can be made.
  static Session* get() {
    Session* session = existing();
    return session != nullptr ? session : create();
  }

  bool uses_cuda() const { return uses_cuda_.load(std::memory_order_acquire); }
  void note_cuda_use() {
    if (!uses_cuda()) open();
  }

  bool recording() const { return recording_.load(std::memory_order_relaxed); }
  void stop_recording() { recording_ = false; }
  // The profiler itself failed. The host goes on.
  void give_up(const char* cause) noexcept;
  // This thread was interrupted in our code, and calls exit() in place of returning to it.
  void stop_early() noexcept;
  bool stopped_early() const { return stopped_early_; }

  uint64_t now_ns() const;
  bool is_own_process() const;

  // These, and the members of Setup, stay as they are once CUDA is in use.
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
  bool hooks_were_bypassed = false;  // There is evidence that the program has done so.

  std::atomic<uint64_t> late_frees{0};  // Those that came after CUDA had shut down.

  // Whether calls need their start time, to be matched with CUPTI's records.
  alignas(64) std::atomic<bool> times_calls{false};
  TimedCalls timed_calls;

 private:
  friend class Access;
  Session();
  static Session* create();
  void open();
  void attach_state_file();

  std::atomic<bool> uses_cuda_{false};
  std::atomic<bool> recording_{true};
  std::atomic<bool> stopped_early_{false};
  uint64_t started_ns_;
  alignas(64) BriefLock lock_;
  EventClock clock_;
};

// Holds the lock for one event. Never call the driver or the loader under it: a thread that holds
// one of their locks may be waiting for this one.
class Access {
 public:
  explicit Access(Session& session);
  ~Access();
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;

  ledger::Ledger* operator->() const { return &session.ledger; }

  Session& session;
  uint64_t now_ns;

 private:
  Scoped<bool> holds_ledger_{this_thread.holds_ledger, true};
};

inline Access::Access(Session& locked) : session(locked) {
  session.lock_.lock();
  now_ns = session.clock_.now_ns(session.times_calls.load(std::memory_order_relaxed)) -
           session.started_ns_;
  ledger::Summary& summary = session.ledger.store.summary();
  std::atomic_ref(summary.sequence).store(summary.sequence + 1, std::memory_order_relaxed);
  // Pairs with a reader in another process, which compares the sequence before and after.
  ledger::order_stores();
  summary.latest_ns = now_ns;
}

inline Access::~Access() {
  std::atomic_ref sequence(session.ledger.store.summary().sequence);
  sequence.store(sequence.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  session.lock_.unlock();
}

// Runs profiler code that needs the session, unless there is none or it has stopped recording.
void with_session(auto&& work) {
  as_profiler(
      [&] {
        if (Session* session = Session::get(); session != nullptr && session->recording())
          work(*session);
      },
      [](const std::exception& error) {
        if (Session* session = Session::existing()) session->give_up(error.what());
      });
}

// Says so, once, if the program is using CUDA and the profiler could not start.
void notice_missed_cuda_use() noexcept;

// with_session(), for an event which shows that the program uses CUDA.
void with_cuda_session(auto&& work) {
  bool started = false;
  with_session([&](Session& session) {
    session.note_cuda_use();
    started = true;
    work(session);
  });
  if (!started) notice_missed_cuda_use();
}

}  // namespace gpumemtrace::preload
