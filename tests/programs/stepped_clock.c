// A preload under which a thread's processor time moves only when it is read, by a fixed step.
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

long step_ns;
static _Thread_local long now_ns;

int clock_gettime(clockid_t clock, struct timespec* time) {
  if (clock != CLOCK_THREAD_CPUTIME_ID) return (int)syscall(SYS_clock_gettime, clock, time);
  now_ns += step_ns;
  *time = (struct timespec){now_ns / 1000000000, now_ns % 1000000000};
  return 0;
}
