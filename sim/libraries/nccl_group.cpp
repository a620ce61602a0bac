// NCCL's groups of calls, which put off all waiting until the outermost group ends.
#include <cstdio>
#include <utility>

#include "libraries/nccl.h"

namespace sim::nccl {
namespace {

struct Group {
  int depth = 0;
  std::vector<std::function<int()>> steps;
  std::vector<std::string> sent_to_nobody;
};

// A pointer has no destructor, so a thread can still call NCCL while the process exits.
thread_local Group* group = nullptr;

}  // namespace

int attempt(const std::function<int()>& step) {
  try {
    return step();
  } catch (const MailError& error) {
    std::fprintf(stderr, "simulated GPU: NCCL: %s\n", error.what());
    return kSystemError;
  }
}

int complete(std::function<int()> step) {
  if (group == nullptr) return attempt(step);
  group->steps.push_back(std::move(step));
  return kSuccess;
}

std::vector<std::string>& sent_to_nobody() { return group->sent_to_nobody; }

int start_group() {
  if (group == nullptr) group = new Group;
  ++group->depth;
  return kSuccess;
}

int end_group() {
  if (group == nullptr) return kInvalidUsage;
  if (--group->depth > 0) return kSuccess;
  int status = kSuccess;
  for (const auto& step : group->steps) {
    if (status == kSuccess) status = attempt(step);
  }
  delete std::exchange(group, nullptr);
  return status;
}

}  // namespace sim::nccl

extern "C" int ncclGroupStart() { return sim::nccl::start_group(); }
extern "C" int ncclGroupEnd() { return sim::nccl::end_group(); }
