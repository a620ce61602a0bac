// One thread is held up under a lock of the profiler's, by hosts/stalling.c, while another needs
// it.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <string>
#include <thread>

#include "gpu.h"

static std::atomic<bool> is_stalled;

static void stall_at(const char* place, void (*stall)()) {
  *find<std::atomic<void (*)()>>(RTLD_DEFAULT, place) = stall;
}

static void wait_for_the_stall() {
  while (!is_stalled) usleep(1000);
}

// The write waits in the kernel, for a file that stays locked for longer than the profiler waits
// for a holder that is doing anything else. Like the profiler, this counts naps.
SCENARIO(file_system_stalls) {
  CUcontext context = use_device(0);
  const int holder = open("locked", O_CREAT | O_RDWR, S_IRUSR | S_IWUSR);
  CHECK(flock(holder, LOCK_EX));
  std::thread waiter([context] {
    CHECK(cuCtxSetCurrent(context));
    wait_for_the_stall();
    allocate(MiB);
  });
  std::thread releaser([holder] {
    wait_for_the_stall();
    for (int naps = 0; naps < 6000; ++naps) usleep(1000);
    close(holder);
  });
  stall_at("before_write", [] {
    is_stalled = true;
    CHECK(flock(open("locked", O_RDWR), LOCK_EX));
  });
  for (int at = 0; !is_stalled; ++at) stage(("range " + std::to_string(at)).c_str());
  waiter.join();
  releaser.join();
}

SCENARIO(query_never_returns) {
  CUcontext context = use_device(0);
  CUstream stream = create_stream();
  stall_at("before_query", [] {
    for (is_stalled = true;;) pause();
  });
  std::thread([context] {
    CHECK(cuCtxSetCurrent(context));
    allocate(MiB);
  }).detach();
  wait_for_the_stall();
  for (int round = 0; round < 100; ++round) {
    capture(stream, [] {});
    CHECK(cuMemPoolDestroy(create_pool(0, 0)));
  }
  allocate(64 * MiB);
}
