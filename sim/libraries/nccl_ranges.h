// NCCL puts an NVTX range of its own domain around each call, named after the function.
#pragma once

namespace sim::nccl {

class CallRange {
 public:
  explicit CallRange(const char* function);
  ~CallRange();
  CallRange(const CallRange&) = delete;
  CallRange& operator=(const CallRange&) = delete;

  /// From release 2.25, the range of a call that makes a communicator is popped through the payload
  /// extension, since the payload describes the communicator.
  void describe_communicator(int rank, int size) { payload_ = {rank, size}; }

 private:
  struct {
    int rank = 0;
    int size = 0;
  } payload_;
};

}  // namespace sim::nccl
