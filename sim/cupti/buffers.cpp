// Threads fill separate buffers. A worker thread hands back the full ones, and all on a flush.
#include "cupti/buffers.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "common/signals.h"
#include "cupti/settings.h"

namespace sim::cupti {
namespace {

constexpr size_t kLanes = 8;  // more threads than this share buffers
constexpr uint32_t kDefaultDelayMs = 5;

struct Buffer {
  uint8_t* data = nullptr;
  size_t size_bytes = 0;
  size_t used_bytes = 0;
  std::vector<Notice> notices;
};

struct State {
  std::mutex mutex;
  std::condition_variable changed;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  Buffer lanes[kLanes];
  std::vector<Buffer> full;
  uint64_t retired_count = 0;
  uint64_t delivered_count = 0;
  int flushes_waiting = 0;
  size_t dropped_count = 0;
  uint32_t delay_ms = kDefaultDelayMs;
  std::mt19937_64 drop_random{settings().seed};
  std::thread::id worker;
};

State& state() {
  static auto& instance = *new State;
  return instance;
}

void deliver(Buffer& buffer, CUpti_BuffersCallbackCompleteFunc complete, std::mt19937_64& random) {
  std::ranges::shuffle(buffer.notices, random);
  uint8_t* next = buffer.data;
  for (const Notice& notice : buffer.notices) {
    write_record(notice, next);
    next += record_bytes(kind_of(notice));
  }
  complete(nullptr, 0, buffer.data, buffer.size_bytes, buffer.used_bytes);
}

void work() {
  State& s = state();
  std::mt19937_64 random{settings().seed};
  for (std::unique_lock lock{s.mutex};;) {
    s.changed.wait(lock, [&] { return !s.full.empty(); });
    s.changed.wait_for(lock, std::chrono::milliseconds(1 + random() % s.delay_ms),
                       [&] { return s.flushes_waiting != 0; });
    std::vector<Buffer> batch = std::exchange(s.full, {});
    const auto complete = s.complete;
    lock.unlock();
    std::ranges::shuffle(batch, random);
    for (Buffer& buffer : batch) deliver(buffer, complete, random);
    lock.lock();
    s.delivered_count += batch.size();
    s.changed.notify_all();
  }
}

// The host's signals must not land on the worker.
void start_worker(State& s) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  std::thread worker{work};
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  s.worker = worker.get_id();
  worker.detach();
}

void retire(State& s, Buffer& buffer) {
  if (buffer.data != nullptr) {
    s.full.push_back(std::move(buffer));
    ++s.retired_count;
    s.changed.notify_all();
  }
  buffer = {};
}

}  // namespace

void set_buffer_callbacks(CUpti_BuffersCallbackRequestFunc request,
                          CUpti_BuffersCallbackCompleteFunc complete) {
  State& s = state();
  const Lock lock{s.mutex};
  if (s.request == nullptr) start_worker(s);
  s.request = request;
  s.complete = complete;
}

void add_record(const Notice& notice) {
  static std::atomic<size_t> threads_seen{0};
  thread_local const size_t lane = threads_seen++ % kLanes;
  State& s = state();
  const Lock lock{s.mutex};
  if (s.request == nullptr || s.drop_random() % 100 < settings().drop_percent) {
    ++s.dropped_count;
    return;
  }
  Buffer& buffer = s.lanes[lane];
  const size_t size_bytes = record_bytes(kind_of(notice));
  const auto fits = [&] {
    return buffer.data != nullptr && buffer.size_bytes - buffer.used_bytes >= size_bytes;
  };
  if (!fits()) {
    retire(s, buffer);
    size_t max_records = 0;
    s.request(&buffer.data, &buffer.size_bytes, &max_records);
  }
  if (!fits()) {
    ++s.dropped_count;
    return;
  }
  buffer.notices.push_back(notice);
  buffer.used_bytes += size_bytes;
}

CUptiResult flush_buffers() {
  State& s = state();
  Lock lock{s.mutex};
  if (s.request == nullptr || s.worker == std::this_thread::get_id()) {
    return CUPTI_ERROR_INVALID_OPERATION;
  }
  ++s.flushes_waiting;
  for (Buffer& buffer : s.lanes) retire(s, buffer);
  s.changed.notify_all();
  s.changed.wait(lock, [&s, wanted = s.retired_count] { return s.delivered_count >= wanted; });
  --s.flushes_waiting;
  return CUPTI_SUCCESS;
}

void set_delivery_delay(uint32_t delay_ms) {
  const Lock lock{state().mutex};
  state().delay_ms = delay_ms == 0 ? kDefaultDelayMs : delay_ms;
}

size_t take_dropped_count() {
  const Lock lock{state().mutex};
  return std::exchange(state().dropped_count, 0);
}

}  // namespace sim::cupti
