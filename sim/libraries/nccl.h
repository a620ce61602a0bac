// What the parts of the stand-in for NCCL share.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "libraries/nccl_mail.h"
#include "libraries/stand_in.h"

namespace sim::nccl {

constexpr int kCudaError = 1;
constexpr int kSystemError = 2;
constexpr int kInvalidArgument = 4;
constexpr int kInvalidUsage = 5;

struct Communicator {
  int rank = 0;
  int size = 0;
  int device = 0;
  void* abort_flag = nullptr;
  std::vector<void*> buffers;
  /// Null where there is no other process: every peer then holds the same data as this rank.
  std::shared_ptr<Mail> mail;

  Communicator(int rank, int size) : rank{rank}, size{size} {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() {
    if (mail) mail->abort();
    for (void* buffer : buffers) cudaFree(buffer);
    if (abort_flag != nullptr) cudaFreeHost(abort_flag);
  }
};

/// Runs a step, and turns a MailError into a line on stderr and a status.
int attempt(const std::function<int()>& step);

/// Runs the part of a call that waits for other ranks. Inside a group it runs at the group's end,
/// by which time this thread has sent everything that the others may be waiting for.
int complete(std::function<int()> step);

/// What a rank with no peers has sent in the group of calls that is open.
std::vector<std::string>& sent_to_nobody();

/// These are ncclGroupStart and ncclGroupEnd.
int start_group();
int end_group();

}  // namespace sim::nccl
