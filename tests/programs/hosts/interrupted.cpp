// `exit_at WORK N` runs a piece of work one instruction at a time, and sends itself a signal after
// instruction N. The handler calls exit(). With N = 0 it counts the instructions.
#include <cuda_runtime_api.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "gpu.h"

// NOLINTBEGIN(bugprone-signal-handler)
namespace {

volatile int instructions = 0;
volatile int last_instruction = 0;
volatile bool is_stepping = false;

// The processor sends SIGTRAP after each instruction while its trap flag is set.
void step(int, siginfo_t*, [[maybe_unused]] void* context) {
  instructions = instructions + 1;
  if (instructions == last_instruction) {
    is_stepping = false;
    raise(SIGUSR1);  // It comes once this handler has returned, or whenever the code allows it.
  }
#if defined(__x86_64__)
  constexpr greg_t trap_flag = 0x100;
  greg_t& flags = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL];
  flags = is_stepping ? flags | trap_flag : flags & ~trap_flag;
#endif
}

void work() {
  if (argument_is(0, "heap")) {
    void* volatile block = std::aligned_alloc(64, 8 * KiB);
    std::free(block);
  } else {
    const Range range("a step whose name is too long for a short string");
    void* block = nullptr;
    CHECK(cudaMalloc(&block, KiB));
    CHECK(cudaFree(block));
  }
}

// Its frees have stacks that the profiler has not seen, so recording them takes memory.
struct Buffers {
  CUdeviceptr from_driver = allocate(MiB);
  void* from_runtime = nullptr;
  Buffers() { CHECK(cudaMalloc(&from_runtime, 2 * MiB)); }
  ~Buffers() {
    cuMemFree(from_driver);
    cudaFree(from_runtime);
  }
};

}  // namespace

SCENARIO(exit_at) {
  alarm(60);
  use_device(0);
  static const Buffers buffers;
  allocate(4 * MiB);
  std::thread([] {}).join();  // glibc locks its heap only in a process that has had threads.
  last_instruction = number_argument(1);
  std::signal(SIGUSR1, [](int) { std::exit(9); });
  struct sigaction action {};
  action.sa_sigaction = step;
  action.sa_flags = SA_SIGINFO;
  sigaddset(&action.sa_mask, SIGUSR1);
  CHECK(sigaction(SIGTRAP, &action, nullptr));
  for (int round = 0; round < 10; ++round) work();  // The first rounds take far more steps.
  is_stepping = true;
  raise(SIGTRAP);
  work();
  is_stepping = false;
  if (last_instruction != 0) raise(SIGUSR1);  // The count differs a little from run to run.
  note("instructions", static_cast<uint64_t>(instructions));
}
// NOLINTEND(bugprone-signal-handler)
