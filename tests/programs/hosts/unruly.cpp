// Programs that fork, exit and call the loader at the worst moments. A deadlock ends in the alarm.
#include <dlfcn.h>
#include <err.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <string>
#include <thread>
#include <utility>

#include "gpu.h"

extern "C" pthread_mutex_t library_mutex;

namespace {

std::atomic<bool> stop;
thread_local bool interrupts_next_write;

template <int place>
void allocate_at() {
  CHECK(cuMemFree(allocate(KiB)));
}

// Each of these is a stack that the profiler has not seen, and has to look up.
template <int... places>
void allocate_at_new_places(std::integer_sequence<int, places...>, const auto& around) {
  (around(allocate_at<places>), ...);
}

void interrupt_inside_the_ledger() {
  interrupts_next_write = true;
  for (int at = 0; at < 5000; ++at) stage(("range " + std::to_string(at)).c_str());
  std::abort();  // The state file never grew.
}

// A thread that uses CUDA until the destructor stops it and waits for it.
struct Worker {
  explicit Worker(CUcontext context)
      : thread([context] {
          sigset_t all;
          sigfillset(&all);
          pthread_sigmask(SIG_BLOCK, &all, nullptr);
          CHECK(cuCtxSetCurrent(context));
          while (!stop) CHECK(cuMemFree(allocate(KiB)));
        }) {}
  ~Worker() {
    usleep(20'000);
    stop = true;
    thread.join();
  }
  std::thread thread;
};

struct Buffer {
  CUdeviceptr address = allocate(MiB);
  ~Buffer() { cuMemFree(address); }
};

void exit_on(int signal) {
  std::signal(signal, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler)
}

}  // namespace

// The profiler grows its state file under its lock, with this function.
extern "C" ssize_t pwrite(int fd, const void* data, size_t size_bytes, off_t offset) {
  if (std::exchange(interrupts_next_write, false)) raise(SIGUSR1);
  return syscall(SYS_pwrite64, fd, data, size_bytes, offset);
}

SCENARIO(fork_with_handlers) {
  alarm(30);
  CUcontext context = use_device(0);
  std::thread other([context] {
    CHECK(cuCtxSetCurrent(context));
    allocate_at_new_places(std::make_integer_sequence<int, 30>(), [](void (*call)()) {
      pthread_mutex_lock(&library_mutex);
      usleep(2000);
      call();
      pthread_mutex_unlock(&library_mutex);
      usleep(100);
    });
  });
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) _exit(0);
    wait_for_success(child);
  }
  other.join();
}

SCENARIO(fork_without_handlers) {
  alarm(30);
  const Worker worker(use_device(0));
  const Range range("parent");
  for (int round = 0; round < 20; ++round) {
    const pid_t child = _Fork();
    if (child == 0) {
      alarm(10);
      nvtxDomainCreateA("child");
      stage("child");
      _exit(0);
    }
    wait_for_success(child);
  }
  allocate(MiB);
}

SCENARIO(ranges_inside_the_loader) {
  alarm(30);
  use_device(0);
  stage("first");
  std::thread walker([] {
    const auto visit = [](dl_phdr_info*, size_t, void*) {
      usleep(500);
      nvtxDomainCreateA("walker");
      stage("inside the loader");
      return 1;
    };
    for (; !stop; usleep(100)) dl_iterate_phdr(visit, nullptr);
  });
  allocate_at_new_places(std::make_integer_sequence<int, 30>(), [](void (*call)()) {
    usleep(300);
    call();
  });
  stop = true;
  walker.join();
}

SCENARIO(exit_inside_the_ledger) {
  alarm(30);
  CUcontext context = use_device(0);
  static const Buffer buffer;
  static const Worker worker(context);
  exit_on(SIGUSR1);
  interrupt_inside_the_ledger();
}

SCENARIO(jump_out_of_the_ledger) {
  alarm(30);
  const Worker worker(use_device(0));
  static sigjmp_buf back;
  std::signal(SIGUSR1, [](int) { siglongjmp(back, 1); });  // NOLINT(bugprone-signal-handler)
  if (sigsetjmp(back, 1) == 0) interrupt_inside_the_ledger();
}

// Ctrl-C usually finds a program waiting for its GPU.
SCENARIO(exit_inside_a_call) {
  alarm(30);
  use_device(0);
  static const Buffer buffer;
  allocate(2 * MiB);
  exit_on(SIGUSR1);
  *find<void (*)()>(RTLD_DEFAULT, "before_reset") = [] { raise(SIGUSR1); };
  cuDevicePrimaryCtxReset(0);
  std::abort();
}

SCENARIO(exit_inside_malloc) {
  alarm(30);
  use_device(0);
  allocate(MiB);
  exit_on(SIGSEGV);
  // This reaches exit() inside the C library, where no preload sees the call.
  if (argument_is(0, "errx")) std::signal(SIGSEGV, [](int) { errx(0, "stop"); });  // NOLINT
  // free() reads the block's header, and faults there.
  void* block = std::malloc(64 * MiB);
  const uintptr_t page = (reinterpret_cast<uintptr_t>(block) - 1) & -uintptr_t(getpagesize());
  CHECK(mprotect(reinterpret_cast<void*>(page), 1, PROT_NONE));
  std::free(block);
  std::abort();
}
