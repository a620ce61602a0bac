// Fails each GoogleTest test that leaks GPU memory. Add the listener in main():
//
//   testing::InitGoogleTest(&argc, argv);
//   testing::UnitTest::GetInstance()->listeners().Append(new gpumemtrace::LeakListener);
//
// It covers every device, and pinned and managed memory. docs/tests.md has the details.
#pragma once

#include <gtest/gtest.h>

#include "gpumemtrace.h"

namespace gpumemtrace {

class LeakListener : public testing::EmptyTestEventListener {
 public:
  // What becomes of the tests when the profiler is not preloaded, and so nothing watches them.
  enum class Unwatched { fail, pass };

  explicit LeakListener(uint64_t max_leak_bytes = 0, Unwatched unwatched = Unwatched::fail)
      : max_leak_bytes_(max_leak_bytes), unwatched_(unwatched) {}

  void OnTestStart(const testing::TestInfo&) override {
    status_ = gpumemtrace_watch_begin(&watch_, GPUMEMTRACE_ALL_MEMORY);
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    gpumemtrace_limit left = {max_leak_bytes_, 0, GPUMEMTRACE_CANNOT_VOUCH, ""};
    if (status_ == GPUMEMTRACE_OK) status_ = gpumemtrace_watch_judge(watch_, &left, nullptr);
    if (status_ == GPUMEMTRACE_NOT_LOADED) {
      if (unwatched_ == Unwatched::pass) return;
      ADD_FAILURE_AT(test.file(), test.line())
          << "Nothing is watching this test for GPU leaks. Start it with `gpumemtrace run --`.";
    } else if (left.outcome == GPUMEMTRACE_CANNOT_VOUCH) {
      ADD_FAILURE_AT(test.file(), test.line())
          << "gpumemtrace cannot vouch for this test: " << gpumemtrace_last_error() << left.text;
    } else if (left.outcome == GPUMEMTRACE_FAILED) {
      ADD_FAILURE_AT(test.file(), test.line())
          << "The test leaked " << left.bytes << " bytes of GPU memory:\n"
          << left.text;
    }
  }

 private:
  uint64_t max_leak_bytes_;
  Unwatched unwatched_;
  uint64_t watch_ = 0;
  gpumemtrace_status status_ = GPUMEMTRACE_NOT_LOADED;
};

}  // namespace gpumemtrace
