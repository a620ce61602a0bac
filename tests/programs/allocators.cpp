// Programs that keep their memory inside allocators: a stand-in for PyTorch's, and pools that are
// announced through the API.
#include <gpumemtrace/gpumemtrace.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "gpu.h"
#include "hosts/c10.h"

namespace {

void announce(const char* pool, CUdeviceptr address, size_t size_bytes) {
  gpumemtrace_block_allocated(pool, address, size_bytes);
}

CUdeviceptr extension_buffer(size_t size_bytes) { return allocate(size_bytes); }

}  // namespace

SCENARIO(tensors_beside_an_extension) {
  use_device(0);
  const CUdeviceptr segment = c10::take_segment(200 * MiB);
  c10::make_tensor(segment, 512);
  c10::reportMemoryUsageToProfiler(&errno, 100 * MiB, 0, 0, {0, -1});  // This one is the CPU's.
  {
    const Range range("step");
    c10::make_tensor(segment + MiB, 3 * MiB);
    CHECK(cuMemFree(extension_buffer(64 * MiB)));
    c10::drop_tensor(segment + MiB, 3 * MiB);
  }
  note("reports_received", c10::reports_received());
  std::fflush(stdout);
  if (argument_is(0, "die")) raise(SIGKILL);
}

SCENARIO(killed_after_many_tensors) {
  use_device(0);
  const CUdeviceptr segment = c10::take_segment(8 * MiB);
  c10::make_tensor(segment, MiB);
  for (int round = 0; round < 20'000; ++round) {
    c10::make_tensor(segment + MiB, 2 * MiB);
    c10::drop_tensor(segment + MiB, 2 * MiB);
  }
  raise(SIGKILL);
}

// As with torch.cuda.MemPool, the segment comes from a function of the program's own.
SCENARIO(tensors_in_a_plugged_in_pool) {
  use_device(0);
  const CUdeviceptr kept = extension_buffer(MiB);
  const CUdeviceptr segment = extension_buffer(32 * MiB);
  c10::make_tensor(segment + 4 * MiB, 8 * MiB);
  if (!argument_is(0, "leak")) CHECK(cuMemFree(kept));
}

SCENARIO(tensors_in_mapped_pages) {
  use_device(0);
  const CUdeviceptr start = reserve_addresses(8 * MiB);
  CUmemGenericAllocationHandle page = 0;
  for (size_t offset = 0; offset < 6 * MiB; offset += 2 * MiB) {
    page = create_physical(2 * MiB, on_device(0));
    CHECK(cuMemMap(start + offset, 2 * MiB, 0, page, 0));
  }
  c10::make_tensor(start, MiB);
  c10::make_tensor(start + MiB, 4 * MiB);
  c10::drop_tensor(start + MiB, 4 * MiB);
  CHECK(cuMemUnmap(start + 4 * MiB, 2 * MiB));
  CHECK(cuMemRelease(page));
}

SCENARIO(cache_with_no_tensors) {
  use_device(0);
  const Range range("step");
  c10::take_segment(6 * MiB);
}

SCENARIO(tensor_that_does_not_fit) {
  use_device(0);
  c10::make_tensor(c10::take_segment(20 * MiB), 2 * MiB);
  extension_buffer(8 * MiB);
  EXPECT(0, c10::take_segment(2 * total_bytes(0)));
}

// Each step keeps 1 MiB of the innermost pool. The outer ones grow only to make room for that.
SCENARIO(nested_pools_grow) {
  use_device(0);
  for (int step = 0; step < 60; ++step) {
    const Range range("step");
    const CUdeviceptr segment = c10::take_segment(8 * MiB);
    c10::make_tensor(segment, 4 * MiB);
    announce("arena", segment + MiB, 2 * MiB);
    announce("slab", segment + MiB, MiB);
  }
}

SCENARIO(arena_block_never_returned) {
  use_device(0);
  const CUdeviceptr arena = allocate(256 * MiB);
  {
    const Range range("solve");
    announce("arena", argument_is(0, "offsets") ? 0 : arena, 64 * MiB);
    CHECK(cuMemFree(allocate(MiB)));
  }
  CHECK(cuMemFree(arena));
}

// Small blocks come and go "before" or "after" the arena is taken, and only then is it used.
SCENARIO(arena_waits_for_its_first_block) {
  use_device(0);
  const auto churn = [](const char* when) {
    for (int round = 0; round < 9000 && argument_is(0, when); ++round)
      CHECK(cuMemFree(allocate(512)));
  };
  churn("before");
  const Range range("solve");
  const CUdeviceptr arena = allocate(256 * MiB);
  churn("after");
  announce("arena", arena, MiB);
  CHECK(gpumemtrace_block_freed("arena", arena));
  CHECK(cuMemFree(arena));
}

// A block of the arena is a pool itself. Arguments: that pool's name, and its block's offset.
SCENARIO(sub_arena) {
  use_device(0);
  const CUdeviceptr arena = allocate(64 * MiB);
  for (int round = 0; round < 2; ++round) {
    const Range range("solve");
    announce("arena", arena, 32 * MiB);
    announce(argument(0), arena + number_argument(1), MiB);
    CHECK(gpumemtrace_block_freed(argument(0), arena + number_argument(1)));
    gpumemtrace_block_freed("arena", arena);
  }
  CHECK(cuMemFree(arena));
}

// More pools than the profiler has rows for, all with a block at one address.
SCENARIO(many_pools) {
  use_device(0);
  for (int pool = 0; pool < 5000; ++pool) announce(std::to_string(pool).c_str(), 0x1000, 10);
  for (int pool = 1; pool < 5000; ++pool)
    CHECK(gpumemtrace_block_freed(std::to_string(pool).c_str(), 0x1000));
}

SCENARIO(worker_in_a_library_range) {
  CUcontext context = use_device(0);
  const auto push = [](const char* domain, const char* name) {
    nvtxEventAttributes_t attributes{NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
    attributes.message.ascii = name;
    nvtxDomainRangePushEx(*domain != '\0' ? nvtxDomainCreateA(domain) : nullptr, &attributes);
  };
  const auto on_a_thread = [&](auto&& work) {
    std::thread([&] {
      CHECK(cuCtxSetCurrent(context));
      work();
    }).join();
  };
  push(argument_is(0, "named") ? "app" : "", "backward");
  on_a_thread([&] {
    push("library", "reduce");
    allocate(MiB);
    on_a_thread([] { allocate(2 * MiB); });
  });
}

// Threads on several devices nest up to three allocators in blocks of their own, with no order
// among them. usage: random_allocators SEED DEVICES
SCENARIO(random_allocators) {
  const auto work = [](int thread) {
    std::mt19937_64 random(number_argument(0) * 16 + thread);
    const int device = thread % number_argument(1);
    use_device(device);
    for (int round = 0; round < 200; ++round) {
      const Range range(("round " + std::to_string(random() % 4)).c_str());
      const size_t size_bytes = (1 + random() % 64) * 8 * KiB;
      const CUdeviceptr segment =
          random() % 2 ? c10::take_segment(size_bytes) : allocate(size_bytes);
      const uint64_t depth = random() % 4;
      if (depth > 0) c10::make_tensor(segment, size_bytes / 2, device);
      const Range inner("inner");
      if (depth > 1) announce("arena", segment + KiB, size_bytes / 4);
      if (depth > 2) announce("slab", segment + 2 * KiB, size_bytes / 8);
      if (random() % 8 == 0) continue;
      if (depth > 2 && random() % 8 != 0) gpumemtrace_block_freed("slab", segment + 2 * KiB);
      if (depth > 1) gpumemtrace_block_freed("arena", segment + KiB);
      if (depth > 0) c10::drop_tensor(segment, size_bytes / 2, device);
      CHECK(cuMemFree(segment));
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) threads.emplace_back(work, thread);
}
