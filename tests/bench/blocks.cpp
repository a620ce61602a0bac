// Times the taking and giving back of blocks inside one segment, and prints the nanoseconds per
// pair. It runs under the preload. usage: blocks tensor|region
#include <cuda.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "inner_blocks.h"

namespace {

constexpr size_t live_blocks = 1000;
constexpr size_t pairs = 500'000;

}  // namespace

int main(int argc, char** argv) {
  CUcontext context = nullptr;
  CUdeviceptr segment = 0;
  if (argc != 2 || cuInit(0) != CUDA_SUCCESS ||
      cuDevicePrimaryCtxRetain(&context, 0) != CUDA_SUCCESS ||
      cuCtxSetCurrent(context) != CUDA_SUCCESS ||
      cuMemAlloc(&segment, live_blocks * block_bytes) != CUDA_SUCCESS)
    return 2;
  const bool is_tensor = argv[1][0] == 't';
  const auto report = [&](const void* address, bool is_taken) {
    is_tensor ? report_tensor(address, is_taken) : report_region(address, is_taken);
  };
  const auto block = [&](size_t at) { return reinterpret_cast<void*>(segment + at * block_bytes); };
  for (size_t at = 0; at < live_blocks; ++at) report(block(at), true);

  const auto start = std::chrono::steady_clock::now();
  for (size_t pair = 0; pair < pairs; ++pair) {
    const void* address = block(pair * 617 % live_blocks);
    report(address, false);
    report(address, true);
  }
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  std::printf("%.1f\n", elapsed.count() / pairs);
  std::fflush(stdout);
  std::_Exit(0);
}
