// A monotonic clock that costs a fraction of clock_gettime when events come close together.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ctime>
#include "base/clock.h"

namespace gpumemtrace::preload {

inline uint64_t read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(time.tv_nsec);
}

// The processor's counter only bridges the few microseconds after a real reading, so a counter
// that drifts, jumps or differs between cores can do no more harm than that. Not thread-safe.
class EventClock {
 public:
  [[gnu::always_inline]] uint64_t now_ns(bool exactly) {
    const uint64_t passed = ticks() - anchor_ticks_;
    const uint64_t time_ns = exactly || passed >= bridge_ticks_
                                 ? anchor()
                                 : anchor_ns_ + (passed * scale_ >> scale_bits);
    return latest_ns_ = std::max(latest_ns_, time_ns);
  }

 private:
  static constexpr unsigned scale_bits = 20;
  static constexpr uint64_t bridge_ns = clock_error_ns;
  static constexpr uint64_t calibration_ns = 1'000'000;

  static uint64_t ticks() {
#if defined(__aarch64__)
    uint64_t count = 0;
    asm volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
#else
    return __builtin_ia32_rdtsc();
#endif
  }

  [[gnu::noinline]] uint64_t anchor() {
    anchor_ns_ = read_clock(CLOCK_MONOTONIC);
    anchor_ticks_ = ticks();
    const uint64_t span_ns = anchor_ns_ - calibrated_ns_;
    if (span_ns < calibration_ns) return anchor_ns_;
    const bool is_usable = span_ns < 1000 * calibration_ns && anchor_ticks_ > calibrated_ticks_;
    scale_ = is_usable ? (span_ns << scale_bits) / (anchor_ticks_ - calibrated_ticks_) : 0;
    bridge_ticks_ = scale_ == 0 ? 0 : (bridge_ns << scale_bits) / scale_;
    calibrated_ns_ = anchor_ns_;
    calibrated_ticks_ = anchor_ticks_;
    return anchor_ns_;
  }

  uint64_t anchor_ns_ = 0;
  uint64_t anchor_ticks_ = 0;
  uint64_t bridge_ticks_ = 0;
  uint64_t scale_ = 0;
  uint64_t latest_ns_ = 0;
  uint64_t calibrated_ns_ = 0;
  uint64_t calibrated_ticks_ = 0;
};

}  // namespace gpumemtrace::preload
