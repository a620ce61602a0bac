// Programs that never reach their exit handlers, or never end at all.
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "gpu.h"

SCENARIO(die_holding_memory) {
  use_device(0);
  const Range range("work");
  CHECK(cuMemFree(allocate(8 * MiB)));
  allocate(3 * MiB);  // Held at the end.
  if (argument_is(0, "_exit")) _exit(5);
  if (argument_is(0, "abort")) std::abort();
  const int signal = number_argument(0);
  std::signal(signal, SIG_DFL);
  raise(signal);
}

// Allocates 1 MiB for each byte on stdin.
SCENARIO(serve) {
  use_device(0);
  allocate(64 * MiB);
  note("ready", getpid());
  uint64_t served = 0;
  for (char request = 0; read(STDIN_FILENO, &request, 1) == 1;) {
    {
      const Range range("request");
      allocate(MiB);
    }
    note("served", ++served);
  }
}

// Blocks of up to 1 MiB come and go until the program is killed, in ever new ranges.
SCENARIO(churn_for_ever) {
  use_device(0);
  std::mt19937 random(number_argument(0));
  std::vector<CUdeviceptr> held(64);
  note("ready", getpid());
  for (;;) {
    const Range range(("step " + std::to_string(random() % 3000)).c_str());
    CUdeviceptr& slot = held[random() % held.size()];
    if (slot != 0) CHECK(cuMemFree(slot));
    slot = random() % 4 == 0 ? 0 : allocate(1 + random() % MiB);
  }
}

// Like many trainers, this would checkpoint on a first signal and abort on a second.
SCENARIO(count_signals) {
  static volatile sig_atomic_t count;
  std::signal(number_argument(0), [](int) { count = count + 1; });
  if (argument_is(1, "own-group")) CHECK(setpgid(0, 0));
  use_device(0);
  CHECK(cuMemFree(allocate(KiB)));
  note("ready", getpid());
  while (count == 0) usleep(1000);
  for (int waited_ms = 0; waited_ms < 300; ++waited_ms) usleep(1000);
  note("signals", static_cast<uint64_t>(count));
}

// The child outlives its parent by a moment after SIGTERM.
SCENARIO(job_that_is_slow_to_end) {
  const bool is_child = fork() == 0;
  if (is_child) {
    std::signal(SIGTERM, [](int) {
      sleep(1);
      _exit(1);
    });
  }
  use_device(0);
  allocate(is_child ? MiB : 2 * MiB);
  note("ready", getpid());
  for (;;) pause();
}
