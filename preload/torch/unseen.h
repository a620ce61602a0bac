// What a run that --steps ends has not shown.
#pragma once

#include "preload/python/visit.h"

namespace gpumemtrace::preload {

// Whether the code that this thread is running, or a function or a class that it can name, refers
// to an optimizer or to backward(). It is for use during a visit.
bool has_code_that_trains();

// Notices when a line makes as many tensors as it did in the step before, but of another size.
class StepSizes {
 public:
  void end_step(const Access& access);
  bool have_differed() const { return have_differed_; }

 private:
  struct Made {
    uint64_t count;
    uint64_t bytes;
  };
  struct Line {
    Made so_far;
    Made in_last_step;
  };
  Map<uint64_t, Line> lines_;  // By their stacks.
  bool have_differed_ = false;
};

}  // namespace gpumemtrace::preload
