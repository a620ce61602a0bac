// The driver's lock, each thread's state, and the work that follows a call.
#include "driver/call.h"

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <thread>
#include <utility>

#include "common/signals.h"
#include "driver/remarks.h"
#include "driver/tools.h"

namespace sim {
namespace {

std::mutex driver_mutex;
std::atomic<bool> calls_allowed{false};
uint32_t last_correlation_id = 0;

// A plain pointer: a thread_local object would be destroyed before exit handlers call the driver.
thread_local Thread* current_thread = nullptr;

pthread_key_t make_cleanup_key() {
  pthread_key_t key{};
  pthread_key_create(&key, [](void*) { delete std::exchange(current_thread, nullptr); });
  return key;
}

CUresult run_locked(Thread& thread, void (*body)(const void*), const void* closure) {
  const std::lock_guard lock{driver_mutex};
  thread.correlation_id = ++last_correlation_id;
  try {
    body(closure);
    return CUDA_SUCCESS;
  } catch (const Failure& failure) {
    return failure.status;
  } catch (const std::exception&) {
    return CUDA_ERROR_OUT_OF_MEMORY;  // containers throw for nothing else
  }
}

CUresult run_and_notify(Thread& thread, void (*body)(const void*), const void* closure) {
  const SignalsHeld held;
  const CUresult status = run_locked(thread, body, closure);
  if (!thread.notices.empty()) deliver(std::exchange(thread.notices, {}));
  return status;
}

// As on a GPU, host functions run on a thread that is not the caller's and may not call CUDA.
void run_host_functions(const std::vector<std::function<void()>>& functions) {
  std::thread([&] {
    this_thread().in_host_function = true;
    for (const auto& function : functions) function();
  }).join();
}

}  // namespace

void refuse_part(const char* what) {
  remark_after_call(Remark::refusal, what);
  throw Failure{CUDA_ERROR_NOT_SUPPORTED};
}

Thread& this_thread() {
  if (current_thread == nullptr) {
    static const pthread_key_t cleanup_key = make_cleanup_key();
    static std::atomic<uint64_t> last_id{0};
    current_thread = new Thread{.id = ++last_id};
    pthread_setspecific(cleanup_key, current_thread);
  }
  return *current_thread;
}

void open_for_calls() {
  pthread_atfork(nullptr, nullptr, [] { calls_allowed = false; });
  calls_allowed = true;
}

bool is_open_for_calls() { return calls_allowed; }

CUresult begin_call() {
  if (!calls_allowed) return CUDA_ERROR_NOT_INITIALIZED;
  Thread& thread = this_thread();
  if (thread.in_host_function) return CUDA_ERROR_NOT_PERMITTED;
  thread.look_ups = 0;
  return CUDA_SUCCESS;
}

CUresult run_call(bool per_thread_stream, void (*body)(const void*), const void* closure) {
  if (const CUresult status = begin_call(); status != CUDA_SUCCESS) return status;
  Thread& thread = this_thread();
  thread.per_thread_stream = per_thread_stream;
  const CUresult status = run_and_notify(thread, body, closure);
  if (!thread.remarks.empty()) deliver_remarks();
  if (!thread.host_functions.empty()) run_host_functions(std::exchange(thread.host_functions, {}));
  return status;
}

}  // namespace sim
