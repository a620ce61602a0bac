// A C++11 scope that measures GPU memory, and is a region in the report.
#pragma once

#include <string>

#include "gpumemtrace.h"

namespace gpumemtrace {

class Measure {
 public:
  explicit Measure(const std::string& tag, unsigned flags = 0,
                   int device = GPUMEMTRACE_CURRENT_DEVICE) {
    status_ = gpumemtrace_measure_begin(&result_, tag.c_str(), flags, device);
    if (status_ != GPUMEMTRACE_OK) message_ = gpumemtrace_last_error();
  }
  ~Measure() {
    if (result_.id != 0) gpumemtrace_measure_end(&result_);
  }
  Measure(const Measure&) = delete;
  Measure& operator=(const Measure&) = delete;

  // These two end the measurement, if the scope has not. After a failure the line is its cause.
  const gpumemtrace_measurement& finish() {
    if (result_.id == 0) return result_;
    const char* line = nullptr;
    status_ = gpumemtrace_measure_end(&result_, &line);
    message_ = status_ == GPUMEMTRACE_OK ? line : gpumemtrace_last_error();
    return result_;
  }
  const std::string& message() {
    finish();
    return message_;
  }

  gpumemtrace_status status() const { return status_; }

 private:
  gpumemtrace_measurement result_;
  gpumemtrace_status status_;
  std::string message_;
};

}  // namespace gpumemtrace
