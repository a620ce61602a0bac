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
