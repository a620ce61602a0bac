// Measures how long the ledger's lock is held with 1,000,000 blocks, in each of several phases, and
// prints the microseconds. It runs under the preload.
//
// A hold cannot be longer than the call that it is part of, so most phases give their longest call.
// A heap's reset lets go of the lock at intervals, so there another thread gives its longest wait.
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>
#include <utility>
#include <vector>

#include "inner_blocks.h"

extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device);

namespace {

constexpr size_t blocks = 1'000'000;

double microseconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

void print_longest_call(size_t calls, auto&& call) {
  double longest = 0;
  double before = microseconds(CLOCK_THREAD_CPUTIME_ID);
  for (size_t at = 0; at < calls; ++at) {
    call(at);
    const double after = microseconds(CLOCK_THREAD_CPUTIME_ID);
    longest = std::max(longest, after - std::exchange(before, after));
  }
  std::printf("%.0f\n", longest);
}

void print_longest_wait(auto&& call) {
  std::atomic<bool> has_started = false;
  std::atomic<bool> is_done = false;
  double longest = 0;
  std::thread other([&] {
    for (; !is_done; has_started = true) {
      const double before = microseconds(CLOCK_MONOTONIC);
      nvtxRangePushA("other");
      if (has_started) longest = std::max(longest, microseconds(CLOCK_MONOTONIC) - before);
      const double between = microseconds(CLOCK_MONOTONIC);
      nvtxRangePop();
      longest = std::max(longest, microseconds(CLOCK_MONOTONIC) - between);
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  });
  while (!has_started) std::this_thread::yield();
  call();
  is_done = true;
  other.join();
  std::printf("%.0f\n", longest);
}

// Each digit of `site` picks one of ten functions, which makes 10,000 stacks.
void allocate_at(size_t site, int digits, CUdeviceptr& block);

template <int digit>
[[gnu::noinline]] void pass_on(size_t site, int digits, CUdeviceptr& block) {
  allocate_at(site, digits, block);
  asm volatile("" ::"r"(digit) : "memory");
}

void allocate_at(size_t site, int digits, CUdeviceptr& block) {
  static constexpr std::array next{pass_on<0>, pass_on<1>, pass_on<2>, pass_on<3>, pass_on<4>,
                                   pass_on<5>, pass_on<6>, pass_on<7>, pass_on<8>, pass_on<9>};
  if (digits > 0) return next.at(site % 10)(site / 10, digits - 1, block);
  if (cuMemAlloc(&block, block_bytes) != CUDA_SUCCESS) std::abort();
}

CUcontext make_context() {
  CUcontext context = nullptr;
  if (cuCtxCreate_v2(&context, 0, 0) != CUDA_SUCCESS) std::abort();
  return context;
}

}  // namespace

int main() {
  if (cuInit(0) != CUDA_SUCCESS) return 1;
  CUcontext context = make_context();
  cuCtxSetCurrent(context);
  nvtxMarkA("start");
  CUdeviceptr segment = 0;
  cuMemAlloc(&segment, 2 * blocks * block_bytes);
  const auto inner = [&](size_t at) { return reinterpret_cast<void*>(segment + at * block_bytes); };
  const auto scattered = [](size_t at) { return at * 617 % blocks; };

  std::vector<CUdeviceptr> held(blocks);
  print_longest_call(blocks, [&](size_t at) { allocate_at(at, 4, held[at]); });
  print_longest_call(blocks, [&](size_t at) { report_tensor(inner(at + 1), true); });
  print_longest_call(8, [&](size_t) {
    CUcontext brief = make_context();
    CUdeviceptr block = 0;
    cuMemAlloc(&block, block_bytes);
    cuCtxDestroy(brief);
  });
  // The tensors are freed, and then a new peak lets go of those that were kept for the old one.
  print_longest_call(blocks, [&](size_t at) { report_tensor(inner(scattered(at) + 1), false); });
  print_longest_call(blocks / 2, [&](size_t at) {
    if (at == 0) report_tensor(inner(blocks / 2), true, blocks * block_bytes);
    if (at > 0) report_tensor(inner(at), true);
  });

  cuCtxSetCurrent(make_context());
  cuMemAlloc(&segment, blocks * block_bytes);
  const nvtxMemVirtualRangeDesc_t range{blocks * block_bytes, inner(0)};
  nvtxMemHeapDesc_t description{NVTX_EXT_COMPATID_MEM, sizeof description};
  description.usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR;
  description.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  description.typeSpecificDescSize = sizeof range;
  description.typeSpecificDesc = &range;
  nvtxMemHeapHandle_t heap = nvtxMemHeapRegister(nullptr, &description);
  print_longest_call(blocks, [&](size_t at) { report_region(inner(at), true, heap); });
  print_longest_wait([&] { nvtxMemHeapReset(nullptr, heap); });

  CUcontext full = make_context();
  for (CUdeviceptr& block : held) allocate_at(0, 4, block);
  print_longest_call(1, [&](size_t) { cuCtxDestroy(full); });
  std::fflush(stdout);
  std::_Exit(0);
}
