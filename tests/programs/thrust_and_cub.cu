// Leaks through the real Thrust, and runs out of memory through the real CUB.
#include <thrust/device_allocator.h>

#include <cub/util_allocator.cuh>

auto keep_field() { return thrust::device_allocator<float>().allocate(1000); }

void ask_the_cache() {
  void* block = nullptr;
  cub::CachingDeviceAllocator().DeviceAllocate(&block, size_t{1} << 50);
}

int main(int argc, char**) {
  while (argc > 1) (void)thrust::device_allocator<float>().allocate(1 << 28);  // Fills the device.
  keep_field();
  ask_the_cache();
}
