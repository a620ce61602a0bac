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

// Like many trainers, this would checkpoint on a first signal and abort on a second. SIGRTMIN + 1
// asks for the count, and ends the program if that is not 0.
SCENARIO(count_signals) {
  static volatile sig_atomic_t count;
  static volatile sig_atomic_t is_asked;
  std::signal(number_argument(0), [](int) { count = count + 1; });
  std::signal(SIGRTMIN + 1, [](int) { is_asked = 1; });
  sigset_t question;
  sigset_t usual;
  sigemptyset(&question);
  sigaddset(&question, SIGRTMIN + 1);
  CHECK(sigprocmask(SIG_BLOCK, &question, &usual));
  if (argument_is(1, "own-group")) CHECK(setpgid(0, 0));
  use_device(0);
  CHECK(cuMemFree(allocate(KiB)));
  note("ready", getpid());
  for (uint64_t answer = 0; answer == 0;) {
    while (is_asked == 0) sigsuspend(&usual);
    is_asked = 0;
    answer = static_cast<uint64_t>(count);
    note("signals", answer);
  }
}

// After SIGTERM, the child lives until its parent's report is there.
SCENARIO(job_that_is_slow_to_end) {
  static const std::string parents_report = "gpumemtrace-" + std::to_string(getpid()) + ".json";
  const bool is_child = fork() == 0;
  if (is_child) {
    std::signal(SIGTERM, [](int) {
      while (access(parents_report.c_str(), F_OK) != 0) usleep(1000);
      _exit(1);
    });
  }
  use_device(0);
  allocate(is_child ? MiB : 2 * MiB);
  note("ready", getpid());
  for (;;) pause();
}
